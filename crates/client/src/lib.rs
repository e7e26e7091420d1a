//! The Rust client for Amphora's gRPC API.
