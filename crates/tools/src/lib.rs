//! The shell and the loader.
