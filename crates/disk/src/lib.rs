//! The data directory and the key-value store.
