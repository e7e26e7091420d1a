//! Work that needs several times a node's query memory spills, or fails cleanly.

use crate::harness::{Client, Cluster, Node, eventually, files_under};

const CRAMPED: &[(&str, &str)] = &[("AMPHORA_QUERY_MEMORY", "8MiB")];
const ROWS: i64 = 200_000;

/// 40 MB of text, in which each value comes twice and in no order, on two AMPs with 8 MiB each.
async fn cramped_cluster() -> (Cluster, Client) {
    let cluster = Cluster::with_variables(2, CRAMPED).await;
    let client = cluster.connect().await;
    client.execute("CREATE TABLE wide (id BIGINT, rank BIGINT, label TEXT) UNIQUE PRIMARY INDEX (id)").await;
    let line = |id: i64| format!("{id}\t{rank}\t{rank:06}{:.<194}\n", "", rank = rank_of(id));
    let chunks = (0..ROWS).step_by(1000).map(|first| (first..first + 1000).map(line).collect::<String>());
    client.copy_in("COPY wide FROM STDIN", chunks).await.unwrap();
    (cluster, client)
}

/// Where the row's label comes among the labels.
fn rank_of(id: i64) -> i64 {
    id * 7919 % (ROWS / 2)
}

async fn wait_until_spills_are_removed(cluster: &Cluster) {
    for node in [Node::Amp(0), Node::Amp(1)] {
        let spills = || files_under(&cluster.dir(node).join("scratch"));
        eventually("the spill files are gone", async || spills().pop().map_or(Ok(()), Err)).await;
    }
}

#[tokio::test]
async fn sorts_spill() {
    let (cluster, client) = cramped_cluster().await;
    let mut expected: Vec<_> = (0..ROWS).collect();
    expected.sort_by_key(|&id| (rank_of(id), id));
    for (clause, places) in
        [("", 0..expected.len()), ("LIMIT 100", 0..100), ("LIMIT 3 OFFSET 150000", 150_000..150_003)]
    {
        let sql = format!("COPY (SELECT id FROM wide ORDER BY label, id {clause}) TO STDOUT");
        let lines: String = expected[places].iter().map(|id| format!("{id}\n")).collect();
        assert!(client.copy_out(&sql).await.unwrap() == lines, "{sql} gave other rows");
    }

    let sql = "SELECT count(*) FROM (SELECT rank, row_number() OVER (ORDER BY label) AS place FROM wide) AS numbered
               WHERE (place - 1) / 2 = rank";
    assert_eq!(client.number(sql).await, ROWS);
    wait_until_spills_are_removed(&cluster).await;
}

#[tokio::test]
async fn a_window_holds_one_partition_at_a_time() {
    let (_cluster, client) = cramped_cluster().await;
    // Thousands of partitions to a batch, and several batches to a partition.
    for (key, value, size) in [("label", "rank", 2), ("rank / 20000", "rank / 20000", 40_000)] {
        let sql = format!(
            "SELECT count(*) FROM (SELECT {value} AS own, sum({value}) OVER (PARTITION BY {key}) AS total FROM wide) AS w
             WHERE total = own * {size}"
        );
        assert_eq!(client.number(&sql).await, ROWS, "{sql}");
    }
}

#[tokio::test]
async fn grouping_spills() {
    let (cluster, client) = cramped_cluster().await;
    for sql in [
        "SELECT count(*) FROM (SELECT label FROM wide GROUP BY label HAVING count(*) = 2 AND min(rank) = max(rank)) AS g",
        "SELECT count(DISTINCT label) FROM wide",
        "SELECT count(*) FROM (SELECT label FROM wide UNION SELECT label FROM wide) AS labels",
    ] {
        assert_eq!(client.number(sql).await, ROWS / 2, "{sql}");
    }
    wait_until_spills_are_removed(&cluster).await;
}

#[tokio::test]
async fn distinct_values_beside_other_aggregates_spill() {
    let cluster = Cluster::with_variables(2, CRAMPED).await;
    let client = cluster.connect().await;
    let rows = "SELECT n, NULLIF(n / 2, 0) AS half FROM generate_series(0, 1599999) AS s (n)";
    client.execute(&format!("CREATE TABLE pairs AS ({rows}) WITH DATA")).await;
    let sql = "SELECT count(DISTINCT half), count(*), count(DISTINCT n), count(DISTINCT n % 7) FROM pairs";
    assert_eq!(client.query(sql).await, [["799999", "1600000", "1600000", "7"]]);
    let sql = "SELECT count(DISTINCT half), count(half) FROM pairs GROUP BY n < 11 ORDER BY 1";
    assert_eq!(client.query(sql).await, [["5", "9"], ["799995", "1599989"]]);
    let zero = "CASE WHEN n % 2 = 0 THEN '0'::FLOAT ELSE '-0'::FLOAT END";
    let sql = format!("SELECT count(DISTINCT half), count(*) FROM pairs GROUP BY {zero}");
    assert_eq!(client.query(&sql).await, [["799999", "1600000"]]);
}

#[tokio::test]
async fn joins_too_large_to_hash_finish() {
    let (cluster, client) = cramped_cluster().await;
    for (from, count) in [
        ("wide a JOIN wide b ON a.label = b.label", 2 * ROWS),
        ("wide a JOIN wide b ON a.id = b.id AND a.label >= b.label", ROWS),
        // Half the rows of each side find a partner.
        ("wide a FULL JOIN wide b ON a.label = b.label AND a.id < b.id", ROWS / 2 * 3),
        ("wide a WHERE NOT EXISTS (SELECT * FROM wide b WHERE a.label = b.label AND a.id < b.id)", ROWS / 2),
        ("wide WHERE label NOT IN (SELECT label FROM wide WHERE rank > 0)", 2),
    ] {
        assert_eq!(client.number(&format!("SELECT count(*) FROM {from}")).await, count, "{from}");
    }
    wait_until_spills_are_removed(&cluster).await;
}

#[tokio::test]
async fn joins_without_equal_keys_miss_no_rows_when_they_spill() {
    let cluster = Cluster::with_variables(2, CRAMPED).await;
    let client = cluster.connect().await;
    client.execute("CREATE TABLE wide (id BIGINT, label TEXT) NO PRIMARY INDEX").await;
    // Twenty rows at a time, so that no batch is too large by itself.
    for first in (0..200).step_by(20) {
        let lines = (first..first + 20).map(|id| format!("{id}\t{id:03}{}\n", ".".repeat(60_000)));
        client.copy_in("COPY wide FROM STDIN", lines).await.unwrap();
    }
    for (from, count) in [
        ("wide a JOIN wide b ON a.label < b.label", 200 * 199 / 2),
        ("wide a FULL JOIN wide b ON a.label < b.label", 200 * 199 / 2 + 2),
        ("wide a LEFT JOIN wide b ON a.label < b.label AND a.id >= 100", 100 * 99 / 2 + 101),
        ("wide a RIGHT JOIN wide b ON a.label < b.label AND a.id >= 100", 100 * 99 / 2 + 101),
        ("wide a WHERE NOT EXISTS (SELECT * FROM wide b WHERE a.label < b.label)", 1),
        ("wide a WHERE id = 0 OR EXISTS (SELECT * FROM wide b WHERE a.label > b.label AND b.id >= 100)", 100),
    ] {
        assert_eq!(client.number(&format!("SELECT count(*) FROM {from}")).await, count, "{from}");
    }
}

#[tokio::test]
async fn what_cannot_spill_fails_and_gives_its_memory_back() {
    let (_cluster, client) = cramped_cluster().await;
    for sql in ["SELECT length(string_agg(label, '')) FROM wide", "SELECT label, count(*) OVER () FROM wide"] {
        client.error(sql).await.assert_is("53200", &["2646"]);
    }
    assert_eq!(client.number("SELECT count(DISTINCT label) FROM wide").await, ROWS / 2);
}

#[tokio::test]
async fn statements_that_compete_for_memory_all_finish() {
    let (cluster, _) = cramped_cluster().await;
    let run = async |(from, count): (&str, i64)| {
        assert_eq!(cluster.connect().await.number(&format!("SELECT count(*) FROM {from}")).await, count, "{from}");
    };
    let statements = [
        ("(SELECT rank() OVER (ORDER BY label) AS place FROM wide) AS ranked WHERE place = 3", 2),
        (
            "(SELECT rank() OVER (PARTITION BY label ORDER BY id) AS place FROM wide) AS ranked WHERE place = 2",
            ROWS / 2,
        ),
        ("(SELECT DISTINCT label FROM wide) AS labels", ROWS / 2),
        ("(SELECT label FROM wide ORDER BY label LIMIT 100) AS top WHERE label < '000010'", 20),
        ("wide a JOIN wide b ON a.label = b.label", 2 * ROWS),
    ];
    futures::future::join_all(statements.map(run)).await;
}
