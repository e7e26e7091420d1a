//! The 22 queries of TPC-H on four AMPs: small against DataFusion, or at scale factor 1 against the
//! published answers.

use std::fmt::{Display, Write};

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::{answers_sf1, queries};

use crate::harness::{Client, Cluster, Rows, setting};
use crate::reference::{Reference, difference};

const SMALL_SCALE: f64 = 0.01;
const CHUNK_BYTES: usize = 256 << 10;

/// Name, columns and primary index.
const TABLES: [(&str, &str, &str); 8] = [
    ("region", "r_regionkey INT, r_name CHAR(25), r_comment VARCHAR(152)", "UNIQUE PRIMARY INDEX (r_regionkey)"),
    (
        "nation",
        "n_nationkey INT, n_name CHAR(25), n_regionkey INT, n_comment VARCHAR(152)",
        "UNIQUE PRIMARY INDEX (n_nationkey)",
    ),
    (
        "part",
        "p_partkey INT, p_name VARCHAR(55), p_mfgr CHAR(25), p_brand CHAR(10), p_type VARCHAR(25), p_size INT,
         p_container CHAR(10), p_retailprice DECIMAL(15,2), p_comment VARCHAR(23)",
        "UNIQUE PRIMARY INDEX (p_partkey)",
    ),
    (
        "supplier",
        "s_suppkey INT, s_name CHAR(25), s_address VARCHAR(40), s_nationkey INT, s_phone CHAR(15),
         s_acctbal DECIMAL(15,2), s_comment VARCHAR(101)",
        "UNIQUE PRIMARY INDEX (s_suppkey)",
    ),
    (
        "partsupp",
        "ps_partkey INT, ps_suppkey INT, ps_availqty INT, ps_supplycost DECIMAL(15,2), ps_comment VARCHAR(199)",
        "PRIMARY INDEX (ps_partkey)",
    ),
    (
        "customer",
        "c_custkey INT, c_name VARCHAR(25), c_address VARCHAR(40), c_nationkey INT, c_phone CHAR(15),
         c_acctbal DECIMAL(15,2), c_mktsegment CHAR(10), c_comment VARCHAR(117)",
        "UNIQUE PRIMARY INDEX (c_custkey)",
    ),
    (
        "orders",
        "o_orderkey BIGINT, o_custkey INT, o_orderstatus CHAR(1), o_totalprice DECIMAL(15,2), o_orderdate DATE,
         o_orderpriority CHAR(15), o_clerk CHAR(15), o_shippriority INT, o_comment VARCHAR(79)",
        "UNIQUE PRIMARY INDEX (o_orderkey)",
    ),
    (
        "lineitem",
        "l_orderkey BIGINT, l_partkey INT, l_suppkey INT, l_linenumber INT, l_quantity DECIMAL(15,2),
         l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag CHAR(1),
         l_linestatus CHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct CHAR(25),
         l_shipmode CHAR(10), l_comment VARCHAR(44)",
        "PRIMARY INDEX (l_orderkey)",
    ),
];

/// Each query's validation parameters from the specification, and its row limit.
const PARAMETERS: [(&str, Option<usize>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|0.0001", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

/// The rows as lines of fields separated by bars, in chunks.
fn chunks(mut rows: impl Iterator<Item: Display> + 'static) -> Box<dyn Iterator<Item = String>> {
    Box::new(std::iter::from_fn(move || {
        let mut chunk = String::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(row) = rows.next()
        {
            write!(chunk, "{row}").unwrap();
            assert_eq!(chunk.pop(), Some('|'));
            chunk.push('\n');
        }
        (!chunk.is_empty()).then_some(chunk)
    }))
}

fn generate(table: &str, scale: f64) -> Box<dyn Iterator<Item = String>> {
    match table {
        "region" => chunks(RegionGenerator::new(scale, 1, 1).iter()),
        "nation" => chunks(NationGenerator::new(scale, 1, 1).iter()),
        "part" => chunks(PartGenerator::new(scale, 1, 1).iter()),
        "supplier" => chunks(SupplierGenerator::new(scale, 1, 1).iter()),
        "partsupp" => chunks(PartSuppGenerator::new(scale, 1, 1).iter()),
        "customer" => chunks(CustomerGenerator::new(scale, 1, 1).iter()),
        "orders" => chunks(OrderGenerator::new(scale, 1, 1).iter()),
        _ => chunks(LineItemGenerator::new(scale, 1, 1).iter()),
    }
}

/// The statements of a query. The fifteenth makes a view, reads it and drops it.
fn statements(number: i32) -> Vec<String> {
    let (parameters, limit) = PARAMETERS[number as usize - 1];
    // Neither side takes a precision on an interval.
    let mut sql = queries::query(number).unwrap().replace(":s", "0").replace("day (3)", "day");
    // From the last, so that ":10" is not taken for ":1".
    for (at, value) in parameters.split('|').collect::<Vec<_>>().iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", at + 1), value);
    }
    let limit = limit.map(|rows| format!(" limit {rows}")).unwrap_or_default();
    sql.split(';').map(str::trim).filter(|sql| !sql.is_empty()).map(|sql| format!("{sql}{limit}")).collect()
}

async fn load(client: &Client, scale: f64) {
    for (table, columns, index) in TABLES {
        client.execute(&format!("CREATE TABLE {table} ({columns}) {index}")).await;
        client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"), generate(table, scale)).await.unwrap();
    }
}

async fn load_reference() -> Reference {
    let (reference, folder) = (Reference::new(), tempfile::tempdir().unwrap());
    for (table, columns, _) in TABLES {
        let path = folder.path().join(format!("{table}.csv"));
        std::fs::write(&path, generate(table, SMALL_SCALE).collect::<String>()).unwrap();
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
        _ => actual_number == expected_number,
    }
}

fn agree_with_published(number: i32, column: usize, actual: &str, expected: &str) -> bool {
    match (number, column) {
        // The copy in `tpchgen` has lost the last digits of each part key.
        (11, 0) => actual.starts_with(expected.trim()),
        // The published answer is three cents short of the exact quotient.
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
