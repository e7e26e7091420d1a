//! However a statement is stopped, its work stops on every node and its writes are gone.

use std::time::Duration;

use futures::FutureExt;
use tokio_postgres::NoTls;

use super::{ENDLESS, create_numbers};
use crate::harness::{Client, Cluster, Node, Pending, Process, eventually};

/// In the kernel's ticks of 10 ms: more than any node needs to start a query, and what heartbeats may cost in a window.
const BUSY_TICKS: u64 = 10;
const IDLE_TICKS: u64 = 2;
const IDLE_WINDOW: Duration = Duration::from_millis(300);

fn processor_ticks(process: &Process) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    // The user and system times are the twelfth and thirteenth fields after the program's name.
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

/// Sends a request, and returns once all these nodes are hard at work on it.
async fn set_to_work<'a>(nodes: &[Process], client: &'a Client, sql: &'a str) -> Pending<'a> {
    let before: Vec<_> = nodes.iter().map(processor_ticks).collect();
    let mut pending = client.request(sql).boxed();
    let is_busy = |(node, before)| processor_ticks(node) >= before + BUSY_TICKS;
    tokio::select! {
        outcome = &mut pending => panic!("{sql} ended: {outcome:?}"),
        () = eventually("they work", async || nodes.iter().zip(&before).all(is_busy).then_some(()).ok_or(())) => pending,
    }
}

async fn wait_until_idle(cluster: &Cluster) {
    let ticks = || cluster.amps.iter().chain([&cluster.pe]).map(processor_ticks).collect::<Vec<_>>();
    eventually("every node is idle", async || {
        let before = ticks();
        tokio::time::sleep(IDLE_WINDOW).await;
        let spent: Vec<_> = ticks().iter().zip(before).map(|(after, before)| after - before).collect();
        spent.iter().all(|&ticks| ticks <= IDLE_TICKS).then_some(()).ok_or(spent)
    })
    .await;
}

async fn cluster_with_numbers() -> (Cluster, Client) {
    let cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    create_numbers(&client).await;
    (cluster, client)
}

#[tokio::test]
async fn cancel_stops_queries_and_changes() {
    let (cluster, client) = cluster_with_numbers().await;
    let (amps, pe) = (cluster.amps.as_slice(), std::slice::from_ref(&cluster.pe));
    for (nodes, sql) in [
        (amps, ENDLESS.to_owned()),
        // Every row of each table meets every row of the others in a hash table.
        (
            amps,
            "SELECT sum(a.n + b.n + c.n) FROM numbers a JOIN numbers b ON a.n % 9 = b.n % 9
                JOIN numbers c ON b.n % 9 = c.n % 9"
                .to_owned(),
        ),
        (
            amps,
            "SELECT * FROM numbers a JOIN numbers b ON a.n / 50000 = b.n / 50000 AND md5(a.n || '/' || b.n) = ''"
                .to_owned(),
        ),
        (amps, format!("INSERT INTO numbers VALUES (0); DELETE FROM numbers WHERE n NOT IN ({ENDLESS})")),
        (amps, format!("CREATE TABLE copied AS {ENDLESS}")),
        (pe, "SELECT sum(n % 7) FROM generate_series(1, 1000000000000) AS series (n)".to_owned()),
    ] {
        let pending = set_to_work(nodes, &client, &sql).await;
        client.driver.cancel_token().cancel_query(NoTls).await.unwrap();
        pending.await.unwrap_err().assert_is("57014", &[]);
        wait_until_idle(&cluster).await;
        assert_eq!(client.number("SELECT count(*) FROM numbers").await, 20_000, "{sql}");
    }
    client.error("SELECT * FROM copied").await.assert_is("42P01", &[]);
}

#[tokio::test]
async fn a_client_that_vanishes_leaves_no_work_running() {
    let (cluster, client) = cluster_with_numbers().await;
    let _pending = set_to_work(&cluster.amps, &client, ENDLESS).await;
    client.hang_up();
    wait_until_idle(&cluster).await;
}

#[tokio::test]
async fn a_node_that_dies_leaves_no_work_running_on_the_others() {
    let (mut cluster, client) = cluster_with_numbers().await;
    let pending = set_to_work(&cluster.amps, &client, ENDLESS).await;
    cluster.amps[1].kill();
    pending.await.unwrap_err().assert_is("58000", &["AMP 1"]);
    cluster.crash(&[Node::Amp(1)]).await;
    wait_until_idle(&cluster).await;

    let _pending = set_to_work(&cluster.amps, &client, ENDLESS).await;
    cluster.crash(&[Node::Pe]).await;
    wait_until_idle(&cluster).await;
}

#[tokio::test]
async fn an_operator_can_cancel_a_statement_or_end_its_session() {
    let (cluster, client) = cluster_with_numbers().await;
    let (operator, session) = (cluster.connect().await, client.session_id().await);
    let pending = set_to_work(&cluster.amps, &client, ENDLESS).await;
    operator.execute(&format!("CANCEL SESSION {session}")).await;
    pending.await.unwrap_err().assert_is("57014", &[]);
    wait_until_idle(&cluster).await;

    client.execute("BEGIN; DELETE FROM numbers WHERE n = 1").await;
    let pending = set_to_work(&cluster.amps, &client, ENDLESS).await;
    operator.execute(&format!("ABORT SESSION {session}")).await;
    pending.await.unwrap_err().assert_is("57P01", &[]);
    wait_until_idle(&cluster).await;
    assert_eq!(operator.execute("DELETE FROM numbers WHERE n = 1").await, 1);
}

#[tokio::test]
async fn statement_timeout_stops_the_work_and_fails_the_transaction() {
    let (cluster, client) = cluster_with_numbers().await;
    client.execute("BEGIN; DELETE FROM numbers WHERE n = 1; SET LOCAL statement_timeout = '500ms'").await;
    client.error(ENDLESS).await.assert_is("57014", &["timeout"]);
    wait_until_idle(&cluster).await;
    client.error("SELECT 1").await.assert_is("25P02", &[]);
    client.execute("COMMIT").await;
    assert_eq!(client.number("SELECT count(*) FROM numbers").await, 20_000);
}

#[tokio::test]
async fn a_wait_for_a_lock_ends_by_either_timeout_or_by_cancel() {
    let (cluster, client) = cluster_with_numbers().await;
    let holder = cluster.connect().await;
    holder.execute("BEGIN; DELETE FROM numbers WHERE n = 1").await;
    let request = "DELETE FROM numbers WHERE n = 2; DELETE FROM numbers WHERE n < 5";
    for (setting, sqlstate) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
        client.error(&format!("SET LOCAL {setting} = '100ms'; {request}")).await.assert_is(sqlstate, &["timeout"]);
    }
    let pending = client.send_until("blocked", &holder, request).await;
    client.driver.cancel_token().cancel_query(NoTls).await.unwrap();
    pending.await.unwrap_err().assert_is("57014", &[]);

    holder.execute("ROLLBACK").await;
    holder.wait_for("SELECT * FROM DBC.LocksV", &[]).await;
    assert_eq!(client.number("SELECT count(*) FROM numbers").await, 20_000);
}
