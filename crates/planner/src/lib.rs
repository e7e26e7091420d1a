//! Statements to placed plans, and their EXPLAIN.
