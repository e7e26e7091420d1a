//! An AMP that is dead or frozen fails the statements that need it, and no others.

use std::time::Duration;

use super::{ROWS, create_table, increment, key_on};
use crate::harness::{Client, Cluster, Node};

/// Twice the promise, since other tests share the machine. It tells noticing an outage from waiting it out.
const NOTICED_WITHIN: Duration = Duration::from_secs(10);
const STATES: &str = "SELECT State FROM DBC.AMPsV ORDER BY Vproc";

async fn assert_misses_amp_1(client: &Client, sql: &str) {
    let error = tokio::time::timeout(NOTICED_WITHIN, client.error(sql)).await;
    error.unwrap_or_else(|_| panic!("{sql} is still waiting")).assert_is("58000", &["AMP 1"]);
}

#[tokio::test]
async fn a_dead_amp_is_named_and_the_others_go_on() {
    let mut cluster = Cluster::new(3).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    let (here, there) = (key_on(&client, 0).await, key_on(&client, 1).await);
    client.execute("CREATE TABLE heap (v INTEGER) NO PRIMARY INDEX").await;
    cluster.amps[1].kill();

    for sql in [
        "SELECT sum(v) FROM t",
        "SELECT count(*) FROM t a JOIN t b ON a.k = b.k + 1",
        &format!("SELECT v FROM t WHERE k = {there}"),
        &increment(there),
        &format!("{}; {}", increment(here), increment(there)),
        "UPDATE t SET v = 0",
        "CREATE TABLE u (k INTEGER)",
    ] {
        assert_misses_amp_1(&client, sql).await;
    }
    client.wait_for(STATES, &["online", "offline", "online"]).await;
    assert_eq!(client.execute(&increment(here)).await, 1);
    for _ in 0..10 {
        assert_eq!(client.execute("INSERT INTO heap VALUES (1)").await, 1);
    }

    // Nor does the PE need every AMP in order to start.
    cluster.restart(Node::Pe).await;
    let client = cluster.connect().await;
    assert_eq!(client.number(&format!("SELECT v FROM t WHERE k = {here}")).await, 2);
    assert_misses_amp_1(&client, "SELECT sum(v) FROM t").await;

    cluster.crash(&[Node::Amp(1)]).await;
    assert_eq!(client.number("SELECT sum(v) FROM t").await, ROWS + 1);
}

#[tokio::test]
async fn a_transaction_whose_amp_restarted_cannot_commit_the_rest() {
    let mut cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    let (here, there) = (key_on(&client, 0).await, key_on(&client, 1).await);
    for next in ["COMMIT", "SELECT sum(v) FROM t", &increment(there)] {
        client.execute(&format!("BEGIN; {}; {}", increment(here), increment(there))).await;
        cluster.crash(&[Node::Amp(1)]).await;
        assert_misses_amp_1(&client, next).await;
        client.execute("COMMIT").await;
        assert_eq!(client.number("SELECT sum(v) FROM t").await, ROWS);
    }
}

#[tokio::test]
async fn a_frozen_amp_is_noticed_and_what_it_was_sent_meanwhile_never_takes_effect() {
    let mut cluster = Cluster::new(2).await;
    let (reader, writer, committer, other) =
        tokio::join!(cluster.connect(), cluster.connect(), cluster.connect(), cluster.connect());
    create_table(&other).await;
    other.execute("CREATE TABLE u AS t WITH NO DATA").await;
    let (here, there) = (key_on(&other, 0).await, key_on(&other, 1).await);
    committer.execute("BEGIN; INSERT INTO u SELECT * FROM t").await;

    cluster.amps[1].freeze();
    let (near_write, far_write) = (increment(here), increment(there));
    let (.., unaffected) = tokio::join!(
        assert_misses_amp_1(&reader, "SELECT count(*) FROM t a JOIN t b ON a.k = b.k + 1"),
        assert_misses_amp_1(&writer, &far_write),
        assert_misses_amp_1(&committer, "COMMIT"),
        tokio::time::timeout(NOTICED_WITHIN, other.execute(&near_write)),
    );
    assert_eq!(unaffected, Ok(1));
    assert_eq!(other.query(STATES).await, [["online"], ["offline"]]);
    assert_eq!(other.execute(&near_write).await, 1);

    cluster.amps[1].thaw();
    cluster.server.wait_until_online().await;
    assert_eq!(other.number("SELECT count(*) FROM u").await, 0);
    assert_eq!(other.execute(&far_write).await, 1);
    assert_eq!(other.number("SELECT sum(v) FROM t").await, ROWS + 3);
}
