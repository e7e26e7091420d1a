//! The messages of the commit protocol.
