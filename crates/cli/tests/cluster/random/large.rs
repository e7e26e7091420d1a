//! Random queries over tables large enough to be packed in the cache, sliced by hash and grouped by runs.
//!
//! Each is summed up into one row, so that little has to be compared.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::canonical;
use crate::harness::{Cluster, setting};
use crate::reference::Reference;

const DEFAULT_QUERIES: usize = 60;

/// Name, primary index clause, rows, and how `k` follows from the row's number.
const TABLES: &[(&str, &str, u32, &str)] = &[
    ("lines", "PRIMARY INDEX (k)", 600_000, "n / 3"),
    ("heads", "PRIMARY INDEX (k)", 150_000, "CAST(n * 2 AS INTEGER)"),
    ("pairs", "PRIMARY INDEX (k, tiny)", 560_000, "n / 2"),
    ("strays", "PRIMARY INDEX (far)", 60_000, "n * 5"),
    ("few", "NO PRIMARY INDEX", 2000, "n * n"),
];

const CONDITIONS: &[&str] = &[
    "TRUE",
    "@.tiny < 3",
    "@.tiny = 4 AND @.k > 1000",
    "@.k BETWEEN 5000 AND 90000",
    "@.far >= 4000000000000",
    "@.price > 45.50 AND @.price <= 60",
    "@.price < 2 OR @.price IS NULL",
    "@.day < DATE '2020-03-01'",
    "@.kind = 'kind of thing 2'",
    "@.kind IN ('kind of thing 0', 'kind of thing 5') AND @.tiny <> 1",
    "@.kind IS NULL",
    "@.note LIKE '%1%23%'",
    "@.note NOT LIKE 'n4%7'",
    "@.k % 16 < @.tiny",
];

fn rows(count: u32, key: &str) -> String {
    format!(
        "SELECT CASE WHEN n % 1001 <> 0 THEN {key} END AS k, CAST(n % 7 AS SMALLINT) AS tiny,
                n * 1000000007 % 9000000000000 AS far, CASE WHEN n % 13 <> 0 THEN CAST(n % 997 AS DECIMAL(9,2)) END AS price,
                DATE '2020-01-01' + CAST(n % 400 AS INTEGER) AS day,
                CASE WHEN n % 11 <> 0 THEN 'kind of thing ' || CAST(n % 6 AS TEXT) END AS kind, 'n' || CAST(n AS TEXT) AS note
         FROM generate_series(1, {count}) AS g (n)"
    )
}

fn pick<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

/// A table, or a grouping of one, with the columns `k`, `tiny`, `price` and `kind`.
fn input(rng: &mut StdRng) -> String {
    let (table, ..) = if rng.random_bool(0.3) { &TABLES[0] } else { TABLES.choose(rng).unwrap() };
    let from = format!("FROM {table} t WHERE {}", pick(rng, CONDITIONS).replace('@', "t"));
    match rng.random_range(0..5) {
        0 => format!("(SELECT k, min(tiny) AS tiny, max(price) AS price, min(kind) AS kind {from} GROUP BY k)"),
        1 => format!("(SELECT k, tiny, min(price) AS price, max(kind) AS kind {from} GROUP BY k, tiny)"),
        _ => format!("(SELECT k, tiny, price, kind {from})"),
    }
}

fn join(rng: &mut StdRng, left: &str, right: &str) -> String {
    let on = pick(rng, &["", "", " AND a.tiny = b.tiny", " AND a.tiny < b.tiny", " AND a.kind = b.kind"]);
    let exists = format!("EXISTS (SELECT 1 FROM {right} b WHERE a.k = b.k{on})");
    match pick(rng, &["INNER", "INNER", "LEFT", "RIGHT", "FULL", "semi", "anti", "mark"]) {
        "semi" => format!("(SELECT * FROM {left} a WHERE {exists})"),
        "anti" => format!("(SELECT * FROM {left} a WHERE NOT {exists})"),
        "mark" => format!("(SELECT * FROM {left} a WHERE a.tiny = 0 OR {exists})"),
        kind => {
            let key = pick(rng, &["a.k", "b.k"]);
            format!("(SELECT {key}, b.tiny, a.price, b.kind FROM {left} a {kind} JOIN {right} b ON a.k = b.k{on})")
        }
    }
}

fn query(rng: &mut StdRng) -> String {
    let mut rows = input(rng);
    for _ in 0..rng.random_range(0..3) {
        let other = input(rng);
        rows = if rng.random() { join(rng, &rows, &other) } else { join(rng, &other, &rows) };
    }
    let keys = pick(rng, &["k", "tiny", "kind", "kind, tiny", "k, kind"]);
    let groups = format!("SELECT count(*) AS c, sum(price) AS p, max(k) AS m FROM {rows} r GROUP BY {keys}");
    format!("SELECT count(*), sum(c), sum(c * c), sum(p), max(p), sum(m), count(m) FROM ({groups}) g")
}

#[tokio::test]
async fn on_two_amps() {
    let seed = setting("AMPHORA_TEST_SEED").unwrap_or(2);
    let cluster = Cluster::new(2).await;
    let (client, reference) = (cluster.connect().await, Reference::new());
    for (name, index, count, key) in TABLES {
        // A second segment, deleted rows and rows in no segment, all of which a slice must mind.
        let (most, more, last) = (rows(*count, key), rows(count / 8, key), rows(50, key));
        client.execute(&format!("CREATE TABLE {name} AS ({most}) WITH DATA {index}")).await;
        client.execute(&format!("INSERT INTO {name} {more}; INSERT INTO {name} {last}")).await;
        client.execute(&format!("DELETE FROM {name} WHERE far % 101 = 0")).await;
        let all = format!("{most} UNION ALL {more} UNION ALL {last}");
        reference.query(&format!("CREATE TABLE {name} AS SELECT * FROM ({all}) r WHERE far % 101 <> 0")).await;
    }
    let mut rng = StdRng::seed_from_u64(seed);
    for number in 0..setting("AMPHORA_TEST_QUERIES").unwrap_or(DEFAULT_QUERIES) {
        let sql = query(&mut rng);
        let (actual, expected) =
            (canonical(client.query(&sql).await, true), canonical(reference.query(&sql).await, true));
        assert_eq!(actual, expected, "query {number} with AMPHORA_TEST_SEED={seed}:\n{sql}");
    }
}
