//! The AMP service.
