//! The figures of EXPLAIN ANALYZE.

use crate::harness::Cluster;

#[tokio::test]
async fn explain_analyze_counts_what_each_amp_writes() {
    let cluster = Cluster::new(3).await;
    let session = cluster.connect().await;
    session.execute("CREATE TABLE t (k INT, v INT) PRIMARY INDEX (k)").await;
    // The first is written through the PE, and the others from the AMPs.
    let changes = [
        ("INSERT INTO t SELECT n, 0 FROM generate_series(1, 300) AS g (n)", 1, 0),
        ("UPDATE t SET v = 1", 1, 1),
        ("DELETE FROM t WHERE v = 1", 0, 1),
    ];
    let shares = "SELECT HASHAMP(HASHBUCKET(HASHROW(n))), count(*) FROM generate_series(1, 300) AS g (n) GROUP BY 1";
    let shares = session.query(shares).await;
    assert_eq!(shares.len(), 3);
    for (change, inserts, deletes) in changes {
        let text = session.query(&format!("EXPLAIN ANALYZE {change}")).await.concat().join("\n");
        for share in &shares {
            let (amp, rows) = (&share[0], share[1].parse::<u64>().unwrap());
            let counts = format!("AMP {amp}: inserted {} rows and deleted {} rows (", rows * inserts, rows * deletes);
            let bytes = text.split_once(&counts).and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok());
            assert!(bytes.is_some_and(|bytes| bytes >= 8 * rows), "{counts} in\n{text}");
        }
    }
}
