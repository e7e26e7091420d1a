//! Scalar and aggregate functions that give PostgreSQL's answers.
