//! What an operator sees of sessions, locks and recent statements.

use super::create_numbers;
use crate::harness::{Cluster, eventually};

#[tokio::test]
async fn the_views_show_who_blocks_whom_and_ending_the_holder_frees_the_waiter() {
    let cluster = Cluster::new(2).await;
    let (holder, waiter, operator) = tokio::join!(cluster.connect(), cluster.connect(), cluster.connect());
    let (holder_id, waiter_id) = tokio::join!(holder.session_id(), waiter.session_id());
    create_numbers(&operator).await;
    let session = |columns: &str, id| format!("SELECT {columns} FROM DBC.SessionsV WHERE SessionNo = {id}");
    holder.execute("SET application_name = 'payroll'").await;
    operator.wait_for(&session("UserName, Application, State", holder_id), &["dbc", "payroll", "idle"]).await;

    let delete = "DELETE FROM numbers WHERE n = 1";
    holder.execute(&format!("BEGIN; {delete}")).await;
    let pending = waiter.send_until("blocked", &operator, delete).await;
    operator.wait_for(&session("State", holder_id), &["idle in transaction"]).await;
    assert_eq!(operator.query(&session("QueryText", waiter_id)).await, [[delete]]);
    assert_eq!(operator.query(&session("State", operator.session_id().await)).await, [["active"]]);
    let locks = "SELECT SessionNo, DatabaseName, TableName, Mode, Granted FROM DBC.LocksV
                 WHERE RowHash IS NOT NULL ORDER BY Granted DESC";
    let expected = [
        [&holder_id.to_string(), "public", "numbers", "write", "t"],
        [&waiter_id.to_string(), "public", "numbers", "write", "f"],
    ];
    assert_eq!(operator.query(locks).await, expected);

    operator.execute(&format!("ABORT SESSION {holder_id}")).await;
    assert_eq!(pending.await.unwrap().count, 1);
    operator.wait_for(&session("*", holder_id), &[]).await;
    eventually("its connection closes", async || holder.driver.is_closed().then_some(()).ok_or(())).await;
    assert!(operator.query("SELECT * FROM DBC.LocksV").await.is_empty());
    operator.error(&format!("ABORT SESSION {holder_id}")).await.assert_is("42704", &[]);
}

#[tokio::test]
async fn cancelling_an_idle_session_does_not_harm_its_next_statement() {
    let cluster = Cluster::new(1).await;
    let (client, operator) = tokio::join!(cluster.connect(), cluster.connect());
    let id = client.session_id().await;
    operator.wait_for(&format!("SELECT State FROM DBC.SessionsV WHERE SessionNo = {id}"), &["idle"]).await;
    operator.execute(&format!("CANCEL SESSION {id}")).await;
    assert_eq!(client.number("SELECT 1").await, 1);
}

#[tokio::test]
async fn the_log_has_each_statement_with_its_rows_or_its_error() {
    let cluster = Cluster::new(2).await;
    let (client, operator) = tokio::join!(cluster.connect(), cluster.connect());
    create_numbers(&operator).await;
    let id = client.session_id().await;
    let (good, bad) = ("SELECT n FROM numbers WHERE n <= 3", "SELECT 1 / (n - 5) FROM numbers");
    client.query(good).await;
    client.error(bad).await;
    let log = format!("FROM DBC.QryLogV WHERE SessionNo = {id} AND QueryText LIKE '%numbers%' AND ElapsedSeconds > 0");
    operator.wait_for(&format!("SELECT QueryText, NumResultRows {log} AND ErrorText IS NULL"), &[good, "3"]).await;
    let sql = format!("SELECT QueryText, SqlState {log} AND ErrorText LIKE 'division by zero%'");
    operator.wait_for(&sql, &[bad, "22012"]).await;
}
