//! The commit log, snapshots, locks and membership.
