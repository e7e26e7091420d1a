//! Random queries must get the same answer from a cluster as from DataFusion on one node.
//!
//! The tables share their columns and differ in primary index and size, so that the same shape of
//! query is placed in many ways. Values come from small domains: keys match across types, and repeat.

mod large;
mod queries;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::queries::{Generator, Kind, Source};
use crate::harness::{Client, Cluster, Rows, setting};
use crate::reference::{Reference, difference};

const DEFAULT_QUERIES: usize = 300;
const MAX_FAILURES_SHOWN: usize = 10;

const COLUMNS: &[(&str, &str, Kind)] = &[
    ("id", "INTEGER", Kind::Integer),
    ("i1", "TINYINT", Kind::Integer),
    ("i2", "SMALLINT", Kind::Integer),
    ("i8", "BIGINT", Kind::Integer),
    ("n", "DECIMAL(9,2)", Kind::Decimal),
    ("f", "DOUBLE PRECISION", Kind::Float),
    ("s", "VARCHAR(8)", Kind::Text),
    ("d", "DATE", Kind::Date),
];

/// Name, primary index columns and rows. An index on `id` is unique.
const TABLES: &[(&str, &[&str], usize)] = &[
    ("by_id", &["id"], 200),
    ("by_id_few", &["id"], 15),
    ("by_i1", &["i1"], 60),
    ("by_i2", &["i2"], 120),
    ("by_i8", &["i8"], 90),
    ("by_n", &["n"], 80),
    ("by_f", &["f"], 70),
    ("by_s", &["s"], 100),
    ("by_d", &["d"], 50),
    ("by_i2_s", &["i2", "s"], 150),
    ("by_s_i8", &["s", "i8"], 110),
    ("by_i2_i8", &["i2", "i8"], 130),
    ("heap", &[], 140),
    ("heap_few", &[], 3),
    ("vacant", &["i2"], 0),
];

async fn create_tables(client: &Client, reference: &Reference, rng: &mut StdRng) -> Vec<Source> {
    let definitions: Vec<_> = COLUMNS.iter().map(|(name, sql_type, _)| format!("{name} {sql_type}")).collect();
    let mut sources = Vec::new();
    for &(name, index, rows) in TABLES {
        let create = format!("CREATE TABLE {name} ({})", definitions.join(", "));
        let clause = match index {
            [] => "NO PRIMARY INDEX".to_owned(),
            ["id"] => "UNIQUE PRIMARY INDEX (id)".to_owned(),
            _ => format!("PRIMARY INDEX ({})", index.join(", ")),
        };
        client.execute(&format!("{create} {clause}")).await;
        reference.query(&create).await;

        let mut row = |id: usize| {
            let values = COLUMNS[1..].iter().map(|(.., kind)| match rng.random_range(0..8) {
                0 => "NULL".to_owned(),
                _ => kind.literal(rng),
            });
            format!("({id}, {})", values.collect::<Vec<_>>().join(", "))
        };
        // Several statements, so that a NoPI table has blocks to deal out.
        for chunk in (0..rows).map(&mut row).collect::<Vec<_>>().chunks(25) {
            let insert = format!("INSERT INTO {name} VALUES {}", chunk.join(", "));
            client.execute(&insert).await;
            reference.query(&insert).await;
        }
        let columns = COLUMNS.iter().map(|(name, _, kind)| (name.to_string(), *kind)).collect();
        let index = index.iter().map(|name| name.to_string()).collect();
        sources.push(Source { sql: name.to_owned(), columns, index, rows });
    }
    sources
}

/// Writes equal numbers alike, since the two sides may choose different scales.
fn canonical(mut rows: Rows, ordered: bool) -> Rows {
    for cell in rows.iter_mut().flatten() {
        if let Ok(number) = cell.parse::<f64>() {
            *cell = number.to_string();
        }
    }
    if !ordered {
        rows.sort();
    }
    rows
}

async fn compare(amps: usize) {
    let seed = setting("AMPHORA_TEST_SEED").unwrap_or(amps as u64);
    let count = setting("AMPHORA_TEST_QUERIES").unwrap_or(DEFAULT_QUERIES);
    let cluster = Cluster::new(amps).await;
    let (client, reference) = (cluster.connect().await, Reference::new());
    let mut rng = StdRng::seed_from_u64(seed);
    let tables = create_tables(&client, &reference, &mut rng).await;
    let mut generator = Generator::new(rng, tables);

    let (mut failures, mut unjudged, mut with_rows) = (Vec::new(), Vec::new(), 0);
    for number in 0..count {
        let (sql, ordered) = generator.statement();
        let expected = match reference.try_query(&sql).await {
            Ok(rows) => canonical(rows, ordered),
            Err(error) => {
                unjudged.push(format!("{error}\n{sql}"));
                continue;
            }
        };
        with_rows += usize::from(!expected.is_empty());
        let problem = match client.try_query(&sql).await {
            Ok(rows) => difference(&canonical(rows, ordered), &expected, |_, actual, expected| actual == expected),
            Err(error) => Some(error.to_string()),
        };
        failures.extend(problem.map(|problem| format!("query {number}: {problem}\n{sql}")));
    }
    failures.sort_by_key(String::len);
    let shortest = failures[..failures.len().min(MAX_FAILURES_SHOWN)].join("\n\n");
    assert!(failures.is_empty(), "{shortest}\n\n{} queries failed with AMPHORA_TEST_SEED={seed}", failures.len());
    // Either of these would let the test pass while proving little.
    assert!(unjudged.len() <= count.div_ceil(20), "the reference refused too many:\n{}", unjudged.join("\n\n"));
    assert!(with_rows >= count / 2, "only {with_rows} of {count} queries had rows");
}

#[tokio::test]
async fn on_three_amps() {
    compare(3).await;
}

#[tokio::test]
async fn on_four_amps() {
    compare(4).await;
}
