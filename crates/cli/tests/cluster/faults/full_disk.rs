//! A disk that takes no more writes fails statements, and loses nothing that was acknowledged.
//!
//! A limit of zero on the size of a node's files stands in for it: every write fails, those to its log included.

use super::{ROWS, create_table, increment, key_on};
use crate::harness::{Cluster, Node, Process, eventually};

#[allow(unsafe_code)]
async fn cluster_with_table() -> Cluster {
    // SAFETY: no handler is installed. The nodes inherit this, so that a write past the limit fails and does not kill.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let cluster = Cluster::new(2).await;
    create_table(&cluster.connect().await).await;
    cluster
}

#[allow(unsafe_code)]
fn fill_disk(process: &Process) {
    let limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the new limit outlives the call, and the old one may be null.
    assert_eq!(unsafe { libc::prlimit(process.id(), libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) }, 0);
}

#[tokio::test]
async fn a_write_that_an_amp_cannot_store_fails_everywhere() {
    let mut cluster = cluster_with_table().await;
    let client = cluster.connect().await;
    let small = format!("{}; {}", increment(key_on(&client, 0).await), increment(key_on(&client, 1).await));
    for (round, change) in (1..).zip(["INSERT INTO t SELECT -k, v FROM t", &small]) {
        client.execute(&small).await;
        fill_disk(&cluster.amps[1]);
        // An AMP that cannot write its journal stops, and may do so before it has answered.
        let error = client.error(change).await;
        assert!(matches!(error.sqlstate.as_str(), "53100" | "58000") && error.message.contains("AMP 1"), "{error}");
        cluster.crash(&[Node::Amp(1)]).await;
        assert_eq!(client.number("SELECT sum(v) FROM t").await, ROWS + 2 * round);
    }
}

#[tokio::test]
async fn a_pe_that_cannot_log_a_decision_stops_and_does_not_claim_a_rollback() {
    let mut cluster = cluster_with_table().await;
    let client = cluster.connect().await;
    client.execute("BEGIN; UPDATE t SET v = 2").await;
    fill_disk(&cluster.pe);
    let error = client.error("COMMIT").await;
    assert!(matches!(error.sqlstate.as_str(), "" | "40003" | "57P01"), "{error}");
    assert!(!eventually("the PE stops", async || cluster.pe.exit_status().ok_or(())).await.success());

    cluster.crash(&[Node::Pe]).await;
    let sum = cluster.connect().await.number("SELECT sum(v) FROM t").await;
    assert!([ROWS, 2 * ROWS].contains(&sum), "{sum}");
}
