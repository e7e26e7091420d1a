//! Space comes back with no operator: after deletes, drops, small writes, and loads that never finished.

use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;

use super::{ROWS, create_table};
use crate::harness::{Cluster, Node, eventually};

fn segment_bytes(cluster: &Cluster) -> u64 {
    cluster.segments().values().sum()
}

async fn wait_for_at_most(cluster: &Cluster, bytes: u64) {
    let is_met = async || (segment_bytes(cluster) <= bytes).then_some(()).ok_or_else(|| cluster.segments());
    eventually(&format!("the segments take at most {bytes} bytes"), is_met).await;
}

#[tokio::test]
async fn a_killed_load_leaves_nothing() {
    let mut cluster = Cluster::new(2).await;
    cluster.connect().await.execute("CREATE TABLE t (k BIGINT) UNIQUE PRIMARY INDEX (k)").await;
    let lines = |first: i64| Bytes::from((first..first + ROWS).map(|k| format!("{k}\n")).collect::<String>());
    for victims in [&[][..], &[Node::Pe], &[Node::Amp(1)], &cluster.nodes()] {
        let loader = cluster.connect().await;
        // One file is on the disks already, and the next is on its way.
        loader.execute("BEGIN").await;
        loader.copy_in("COPY t FROM STDIN", [lines(0)]).await.unwrap();
        assert!(segment_bytes(&cluster) > 0);
        let mut sink = pin!(loader.driver.copy_in::<_, Bytes>("COPY t FROM STDIN").await.unwrap());
        sink.send(lines(ROWS)).await.unwrap();

        if victims.is_empty() {
            loader.hang_up();
        }
        cluster.crash(victims).await;
        sink.as_mut().finish().await.unwrap_err();
        assert_eq!(cluster.connect().await.number("SELECT count(*) FROM t").await, 0, "{victims:?}");
        wait_for_at_most(&cluster, 0).await;
    }
    assert_eq!(cluster.connect().await.copy_in("COPY t FROM STDIN", [lines(0)]).await.unwrap(), ROWS as u64);
}

#[tokio::test]
async fn deleted_updated_truncated_and_dropped_rows_give_their_space_back() {
    let cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    let full = segment_bytes(&cluster);
    for _ in 0..3 {
        client.execute("UPDATE t SET v = v + 1").await;
    }
    wait_for_at_most(&cluster, full * 5 / 4).await;
    client.execute("DELETE FROM t WHERE k % 10 <> 0").await;
    wait_for_at_most(&cluster, full / 4).await;
    assert_eq!(client.number("SELECT sum(v) FROM t").await, 4 * ROWS / 10);

    for removal in ["DELETE FROM t WHERE v > 0", "TRUNCATE t", "DROP TABLE t"] {
        client.execute(&format!("INSERT INTO t SELECT -n, 1 FROM generate_series(1, {ROWS}) AS series (n)")).await;
        client.execute(removal).await;
        wait_for_at_most(&cluster, 0).await;
    }
}

#[tokio::test]
async fn small_writes_become_one_segment_on_each_amp() {
    let cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    client.execute("CREATE TABLE t (k BIGINT) UNIQUE PRIMARY INDEX (k)").await;
    let mut before = cluster.segments();
    for round in 0..2 {
        for key in 0..20 {
            client.execute(&format!("INSERT INTO t VALUES ({})", 20 * round + key)).await;
        }
        before = eventually("each AMP has one new segment", async || {
            let now = cluster.segments();
            let is_tidy = now.len() == 2 && now.keys().all(|path| !before.contains_key(path));
            if is_tidy { Ok(now) } else { Err(now) }
        })
        .await;
    }
    assert_eq!(client.number("SELECT sum(k) FROM t").await, (0..40).sum::<i64>());
}

#[tokio::test]
async fn a_long_reader_keeps_its_snapshot_through_upkeep_and_restarts() {
    let mut cluster = Cluster::new(2).await;
    let (reader, writer) = tokio::join!(cluster.connect(), cluster.connect());
    create_table(&writer).await;
    let original = cluster.segments();
    let read = "SELECT sum(v) FROM t";
    assert_eq!(reader.number(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {read}")).await, ROWS);

    writer.execute("UPDATE t SET v = 5").await;
    writer.execute("DELETE FROM t WHERE k % 2 = 0").await;
    let survivor = async || cluster.segments().into_keys().find(|path| original.contains_key(path)).map_or(Ok(()), Err);
    eventually("the segments that it read are merged away", survivor).await;
    assert_eq!(reader.number(read).await, ROWS);
    // A crash is only known to be over once the AMPs have answered about some table.
    writer.execute("DROP TABLE t; CREATE TABLE other (k INTEGER)").await;
    cluster.crash(&[Node::Amp(0), Node::Amp(1)]).await;
    assert_eq!(reader.number(read).await, ROWS);

    reader.execute("COMMIT").await;
    wait_for_at_most(&cluster, 0).await;
}
