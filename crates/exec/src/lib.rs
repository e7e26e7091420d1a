//! Functions and operators that the PE and the AMPs both run.
