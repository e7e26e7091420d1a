//! Queries to typed, optimized logical plans.
