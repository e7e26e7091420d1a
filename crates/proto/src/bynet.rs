//! The internal protocol between nodes.

tonic::include_proto!("amphora.bynet");
