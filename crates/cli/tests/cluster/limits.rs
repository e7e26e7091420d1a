//! The stated limits on a statement hold all the way to the AMPs.

use crate::harness::Cluster;

#[tokio::test]
async fn statements_at_the_limits_run_and_those_beyond_harm_nothing() {
    let cluster = Cluster::new(3).await;
    let client = cluster.connect().await;
    client.execute("CREATE TABLE notes (id INTEGER, note TEXT) UNIQUE PRIMARY INDEX (id)").await;
    let rows: Vec<_> = (0..100_000).map(|id| format!("({id}, 'n')")).collect();
    assert_eq!(client.execute(&format!("INSERT INTO notes VALUES {}", rows.join(","))).await, 100_000);

    let evens =
        |count: i32, separator: &str| (0..count).map(|n| (2 * n).to_string()).collect::<Vec<_>>().join(separator);
    let count = |condition: String| format!("SELECT count(*) FROM notes WHERE {condition}");
    assert_eq!(client.number(&count(format!("id IN ({})", evens(50_000, ",")))).await, 50_000);
    assert_eq!(client.number(&count(format!("id = {}", evens(2000, " OR id = ")))).await, 2000);
    assert_eq!(client.number(&count(format!("id{} < 1010", " + 1".repeat(1000)))).await, 10);
    assert_eq!(client.query(&format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(999))).await.len(), 1000);

    assert_eq!(client.error(&format!("SELECT 1{}", " + 1".repeat(100_000))).await.sqlstate, "54001");
    assert_eq!(client.error(&format!("SELECT {}1", "(".repeat(100_000))).await.sqlstate, "54001");
    assert_eq!(client.number("SELECT count(*) FROM notes").await, 100_000);
}
