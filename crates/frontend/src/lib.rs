//! The PostgreSQL wire protocol and the gRPC API.
