//! The tables, rows and queries of TPC-H, which the benchmarks and the tests share.

use std::fmt::{Display, Write};

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::queries;

const CHUNK_BYTES: usize = 256 << 10;

/// Whole lines, with their fields separated by bars.
pub type Chunks = Box<dyn Iterator<Item = String>>;

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub columns: &'static str,
    pub primary_index: &'static str,
    /// The rows at a scale factor.
    pub generate: fn(f64) -> Chunks,
}

impl Table {
    pub fn create(&self) -> String {
        format!("CREATE TABLE {} ({}) {}", self.name, self.columns, self.primary_index)
    }

    pub fn copy_in(&self) -> String {
        format!("COPY {} FROM STDIN (DELIMITER '|')", self.name)
    }
}

pub const TABLES: [Table; 8] = [REGION, NATION, PART, SUPPLIER, PARTSUPP, CUSTOMER, ORDERS, LINEITEM];

const REGION: Table = Table {
    name: "region",
    columns: "r_regionkey INT, r_name CHAR(25), r_comment VARCHAR(152)",
    primary_index: "UNIQUE PRIMARY INDEX (r_regionkey)",
    generate: |scale| chunks(RegionGenerator::new(scale, 1, 1).iter()),
};

const NATION: Table = Table {
    name: "nation",
    columns: "n_nationkey INT, n_name CHAR(25), n_regionkey INT, n_comment VARCHAR(152)",
    primary_index: "UNIQUE PRIMARY INDEX (n_nationkey)",
    generate: |scale| chunks(NationGenerator::new(scale, 1, 1).iter()),
};

const PART: Table = Table {
    name: "part",
    columns: "p_partkey INT, p_name VARCHAR(55), p_mfgr CHAR(25), p_brand CHAR(10), p_type VARCHAR(25), p_size INT,
              p_container CHAR(10), p_retailprice DECIMAL(15,2), p_comment VARCHAR(23)",
    primary_index: "UNIQUE PRIMARY INDEX (p_partkey)",
    generate: |scale| chunks(PartGenerator::new(scale, 1, 1).iter()),
};

const SUPPLIER: Table = Table {
    name: "supplier",
    columns: "s_suppkey INT, s_name CHAR(25), s_address VARCHAR(40), s_nationkey INT, s_phone CHAR(15),
              s_acctbal DECIMAL(15,2), s_comment VARCHAR(101)",
    primary_index: "UNIQUE PRIMARY INDEX (s_suppkey)",
    generate: |scale| chunks(SupplierGenerator::new(scale, 1, 1).iter()),
};

const PARTSUPP: Table = Table {
    name: "partsupp",
    columns: "ps_partkey INT, ps_suppkey INT, ps_availqty INT, ps_supplycost DECIMAL(15,2), ps_comment VARCHAR(199)",
    primary_index: "PRIMARY INDEX (ps_partkey)",
    generate: |scale| chunks(PartSuppGenerator::new(scale, 1, 1).iter()),
};

const CUSTOMER: Table = Table {
    name: "customer",
    columns: "c_custkey INT, c_name VARCHAR(25), c_address VARCHAR(40), c_nationkey INT, c_phone CHAR(15),
              c_acctbal DECIMAL(15,2), c_mktsegment CHAR(10), c_comment VARCHAR(117)",
    primary_index: "UNIQUE PRIMARY INDEX (c_custkey)",
    generate: |scale| chunks(CustomerGenerator::new(scale, 1, 1).iter()),
};

pub const ORDERS: Table = Table {
    name: "orders",
    columns: "o_orderkey BIGINT, o_custkey INT, o_orderstatus CHAR(1), o_totalprice DECIMAL(15,2), o_orderdate DATE,
              o_orderpriority CHAR(15), o_clerk CHAR(15), o_shippriority INT, o_comment VARCHAR(79)",
    primary_index: "UNIQUE PRIMARY INDEX (o_orderkey)",
    generate: |scale| chunks(OrderGenerator::new(scale, 1, 1).iter()),
};

pub const LINEITEM: Table = Table {
    name: "lineitem",
    columns: "l_orderkey BIGINT, l_partkey INT, l_suppkey INT, l_linenumber INT, l_quantity DECIMAL(15,2),
              l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag CHAR(1),
              l_linestatus CHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct CHAR(25),
              l_shipmode CHAR(10), l_comment VARCHAR(44)",
    primary_index: "PRIMARY INDEX (l_orderkey)",
    generate: |scale| chunks(LineItemGenerator::new(scale, 1, 1).iter()),
};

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

fn chunks(mut rows: impl Iterator<Item: Display> + 'static) -> Chunks {
    Box::new(std::iter::from_fn(move || {
        let mut chunk = String::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(row) = rows.next()
        {
            write!(chunk, "{row}").expect("a string takes any text");
            assert_eq!(chunk.pop(), Some('|'));
            chunk.push('\n');
        }
        (!chunk.is_empty()).then_some(chunk)
    }))
}

/// The statements of query 1 to 22. The fifteenth makes a view, reads it and drops it.
pub fn statements(number: i32) -> Vec<String> {
    let (parameters, limit) = PARAMETERS[number as usize - 1];
    // No engine here takes a precision on an interval.
    let mut sql = queries::query(number).expect("TPC-H has 22 queries").replace(":s", "0").replace("day (3)", "day");
    // From the last, so that ":10" is not taken for ":1".
    for (at, value) in parameters.split('|').collect::<Vec<_>>().iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", at + 1), value);
    }
    let limit = limit.map(|rows| format!(" limit {rows}")).unwrap_or_default();
    sql.split(';').map(str::trim).filter(|sql| !sql.is_empty()).map(|sql| format!("{sql}{limit}")).collect()
}
