//! Past a set number of heavy statements, new ones queue.

use std::pin::pin;

use futures::StreamExt;
use tokio_postgres::NoTls;

use super::{ENDLESS, create_numbers};
use crate::harness::{Client, Cluster};

const HEAVY: &str = "SELECT count(*) FROM numbers a JOIN numbers b ON a.n = b.n + 1";
const ONE_AT_A_TIME: &[(&str, &str)] = &[("AMPHORA_HEAVY_STATEMENTS", "1")];

async fn sessions<const N: usize>(cluster: &Cluster) -> [Client; N] {
    let clients = futures::future::join_all((0..N).map(|_| cluster.connect())).await;
    create_numbers(&clients[0]).await;
    clients.try_into().ok().unwrap()
}

#[tokio::test]
async fn heavy_statements_wait_their_turn_and_lookups_pass_them() {
    let cluster = Cluster::with_variables(2, ONE_AT_A_TIME).await;
    let [hog, rival, patient, impatient, other] = sessions(&cluster).await;
    // Once either is queued, the other is sure to have the place.
    tokio::select! {
        outcome = hog.request(ENDLESS) => panic!("{outcome:?}"),
        outcome = rival.request(ENDLESS) => panic!("{outcome:?}"),
        () = other.wait_for("SELECT count(*) FROM DBC.SessionsV WHERE State = 'queued'", &["1"]) => {}
    }
    let waiting = patient.send_until("queued", &other, HEAVY).await;

    assert_eq!(other.number("SELECT n FROM numbers WHERE n = 7").await, 7);
    for change in
        ["INSERT INTO numbers VALUES (-1)", "UPDATE numbers SET n = n WHERE n = -1", "DEL numbers WHERE n = -1"]
    {
        assert_eq!(other.execute(change).await, 1);
    }
    let cancelled = impatient.send_until("queued", &other, HEAVY).await;
    impatient.driver.cancel_token().cancel_query(NoTls).await.unwrap();
    cancelled.await.unwrap_err().assert_is("57014", &[]);
    impatient.error(&format!("SET LOCAL statement_timeout = '50ms'; {HEAVY}")).await.assert_is("57014", &["timeout"]);

    hog.hang_up();
    rival.hang_up();
    assert_eq!(waiting.await.unwrap().rows, [["19999"]]);
    assert_eq!(impatient.number(HEAVY).await, 19_999);
}

/// Or the holder of the lock could never run the statement that lets it finish.
#[tokio::test]
async fn a_statement_that_waits_for_a_lock_holds_no_place_in_the_queue() {
    let cluster = Cluster::with_variables(2, ONE_AT_A_TIME).await;
    let [holder, waiter] = sessions(&cluster).await;
    holder.execute("BEGIN; DELETE FROM numbers WHERE n = 1").await;
    let delete = waiter.send_until("blocked", &holder, "DELETE FROM numbers WHERE n % 2 = 1").await;
    assert_eq!(holder.number(HEAVY).await, 19_998);
    holder.execute("COMMIT").await;
    assert_eq!(delete.await.unwrap().count, 9_999);
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_up_no_one() {
    let cluster = Cluster::with_variables(2, ONE_AT_A_TIME).await;
    let [slow, other] = sessions(&cluster).await;
    let mut rows = pin!(slow.driver.simple_query_raw("SELECT * FROM numbers a, numbers b").await.unwrap());
    // The first message only describes the columns.
    for _ in 0..2 {
        rows.next().await.unwrap().unwrap();
    }
    assert_eq!(other.number(HEAVY).await, 19_999);
}
