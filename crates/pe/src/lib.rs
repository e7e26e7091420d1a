//! Sessions, running statements and system views.
