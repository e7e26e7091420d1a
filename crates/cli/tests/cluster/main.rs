//! Amphora as its users meet it: SQL sent to real processes.
//!
//! This is the project's only integration-test binary, because each one links all of DataFusion.
//!
//! | Variable | Effect |
//! |---|---|
//! | `AMPHORA_TEST_SLT` | runs only the scripts whose names contain this |
//! | `AMPHORA_TEST_SEED`, `AMPHORA_TEST_QUERIES` | the seed and the number of random queries |
//! | `AMPHORA_TEST_TPCH_SF1` | runs TPC-H at scale factor 1, against the published answers |

mod commands;
mod distribution;
mod harness;
mod limits;
mod loading;
mod random;
mod reference;
mod scripts;
mod tpch;
