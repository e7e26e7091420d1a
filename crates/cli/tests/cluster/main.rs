//! Amphora as its users meet it: SQL sent to real processes.
//!
//! This is the project's only integration-test binary, because each one links all of DataFusion.
//!
//! | Variable | Effect |
//! |---|---|
//! | `AMPHORA_TEST_FLIPS` | how many bytes of each stored file are flipped, one at a time |
//! | `AMPHORA_TEST_KILLS` | how many times the bank test kills nodes |
//! | `AMPHORA_TEST_RECORD` | records the plans of TPC-H afresh, in `tests/plans` |
//! | `AMPHORA_TEST_SLT` | runs only the scripts whose names contain this |
//! | `AMPHORA_TEST_SEED`, `AMPHORA_TEST_QUERIES` | the seed and the number of random queries |
//! | `AMPHORA_TEST_TPCH_SF1` | runs TPC-H at scale factor 1, against the published answers |
//! | `AMPHORA_CONFORMANCE_DIR` | runs the `.test` files of SQLite's sqllogictest suite in this folder |

mod bank;
mod commands;
mod conformance;
mod control;
mod distribution;
mod explain;
mod faults;
mod harness;
mod hive;
mod isolation;
mod join_indexes;
mod limits;
mod loading;
mod partitions;
mod random;
mod reference;
mod scripts;
mod tpch;
mod twins;
