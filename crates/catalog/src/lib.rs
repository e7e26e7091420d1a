//! The dictionary, versioned by commit.
