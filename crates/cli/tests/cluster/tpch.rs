//! The 22 queries of TPC-H on four AMPs: small against DataFusion, or at scale factor 1 against the
//! published answers.

use std::path::Path;

use amphora_bench::{TABLES, Table, statements};
use tpchgen::q_and_a::answers_sf1;

use crate::harness::{Client, Cluster, Rows, setting};
use crate::reference::{Reference, difference};

const SMALL_SCALE: f64 = 0.01;
/// Large enough for the tables to differ in size as they do at any scale above.
const PLANNED_SCALE: f64 = 0.1;

async fn load(client: &Client, scale: f64) {
    for table in TABLES {
        client.execute(&table.create()).await;
        client.copy_in(&table.copy_in(), (table.generate)(scale)).await.unwrap();
    }
}

async fn load_reference() -> Reference {
    let (reference, folder) = (Reference::finding_joins(), tempfile::tempdir().unwrap());
    for Table { name: table, columns, generate, .. } in TABLES {
        let path = folder.path().join(format!("{table}.csv"));
        std::fs::write(&path, generate(SMALL_SCALE).collect::<String>()).unwrap();
        let options = "OPTIONS ('format.delimiter' '|', 'format.has_header' 'false')";
        let location = path.display();
        let file =
            format!("CREATE EXTERNAL TABLE {table}_file ({columns}) STORED AS CSV LOCATION '{location}' {options}");
        reference.query(&file).await;
        reference.query(&format!("CREATE TABLE {table} AS SELECT * FROM {table}_file")).await;
    }
    reference
}

fn published_answer(number: i32) -> Rows {
    let lines = answers_sf1::answer(number).unwrap().lines().filter(|line| !line.trim().is_empty());
    lines.skip(1).map(|line| line.split('|').map(str::to_owned).collect()).collect()
}

/// Padding aside, texts must be equal, and numbers must agree in every digit that was expected.
fn agree(actual: &str, expected: &str) -> bool {
    let (actual, expected) = (actual.trim(), expected.trim());
    let (Ok(actual_number), Ok(expected_number)) = (actual.parse::<f64>(), expected.parse::<f64>()) else {
        return actual == expected;
    };
    let digits = |number: &str| number.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    match digits(actual) {
        // A rounded or cut quotient may differ by one in the last digit that both sides have.
        ours if ours != digits(expected) && digits(expected) > 0 => {
            (actual_number - expected_number).abs() < 10_f64.powi(-ours.min(digits(expected)))
        }
        // We round a quotient to its ten digits, and DataFusion cuts it.
        10 => matches!(((actual_number - expected_number).abs() * 1e10).round(), 0.0 | 1.0),
        _ => actual_number == expected_number,
    }
}

fn agree_with_published(number: i32, column: usize, actual: &str, expected: &str) -> bool {
    match (number, column) {
        // The copy in `tpchgen` has lost the last two digits of each part key.
        (11, 0) => actual[..actual.len().saturating_sub(2)] == *expected.trim(),
        // The published answer is three cents short of the exact quotient, 2,438,842.38 / 7.
        (17, 0) => agree(actual, "348406.05"),
        _ => agree(actual, expected),
    }
}

#[tokio::test]
async fn all_22_answers_are_right() {
    let is_large = setting::<String>("AMPHORA_TEST_TPCH_SF1").is_some();
    let cluster = Cluster::new(4).await;
    let client = cluster.connect().await;
    load(&client, if is_large { 1.0 } else { SMALL_SCALE }).await;
    let reference = if is_large { None } else { Some(load_reference().await) };

    let mut failures = Vec::new();
    for number in 1..=22 {
        for sql in statements(number) {
            let problem = match (client.try_query(&sql).await, &reference) {
                (Err(error), _) => Some(error.to_string()),
                (Ok(rows), Some(reference)) => {
                    difference(&rows, &reference.query(&sql).await, |_, actual, expected| agree(actual, expected))
                }
                (Ok(rows), None) if sql.starts_with("select") => {
                    difference(&rows, &published_answer(number), |column, actual, expected| {
                        agree_with_published(number, column, actual, expected)
                    })
                }
                (Ok(_), None) => None,
            };
            failures.extend(problem.map(|problem| format!("query {number}: {problem}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// So that a change which makes more rows move shows in a diff.
#[tokio::test]
async fn the_plans_are_those_on_record() {
    let cluster = Cluster::new(4).await;
    let client = cluster.connect().await;
    load(&client, PLANNED_SCALE).await;
    let mut plans = String::new();
    for number in 1..=22 {
        for sql in statements(number) {
            if sql.starts_with("select") {
                plans += &format!(
                    "Query {number}\n{}\n\n",
                    client.query(&format!("EXPLAIN {sql}")).await.concat().join("\n")
                );
            } else {
                client.execute(&sql).await;
            }
        }
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans/tpch.txt");
    if setting::<String>("AMPHORA_TEST_RECORD").is_some() {
        std::fs::write(&path, &plans).unwrap();
    }
    let recorded = std::fs::read_to_string(&path).unwrap();
    let change = plans.split("\n\n").zip(recorded.split("\n\n")).find(|(plan, recorded)| plan != recorded);
    let (plan, before) = change.unwrap_or_default();
    assert!(plans == recorded, "{plan}\n\nwas\n\n{before}\n\nIf that is meant, run this with AMPHORA_TEST_RECORD=1.");
}
