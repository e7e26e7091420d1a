//! One AMP's rows and its half of a commit.
