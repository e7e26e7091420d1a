//! Tables with join indexes must answer as their plain twins do, whatever is done to both.

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Client, Cluster, Node, setting};

const ROUNDS: usize = 24;

const TABLES: &str = "
    CREATE TABLE region (id SMALLINT NOT NULL, name CHAR(3)) UNIQUE PRIMARY INDEX (id);
    CREATE TABLE shop (id BIGINT, region INT, size INT) PRIMARY INDEX (id)
        PARTITION BY RANGE_N(size BETWEEN 0 AND 3 EACH 2, NO RANGE, UNKNOWN);
    CREATE TABLE sale (id INT, shop INT, units INT, amount DECIMAL(9,2)) NO PRIMARY INDEX INDEX (shop)";

const INDEXES: &[&str] = &[
    "copied AS SELECT shop, units, amount FROM sale",
    "sparse AS SELECT id, units FROM sale WHERE units > 2",
    "joined AS SELECT name, size, amount, p.id FROM sale p, shop s, region r WHERE p.shop = s.id AND s.region = r.id",
    "totals AS SELECT shop, units, SUM(amount) AS taken, SUM(id) AS ids FROM sale GROUP BY 1, 2
     PRIMARY INDEX (shop) PARTITION BY CASE_N(units < 3, NO CASE, UNKNOWN)",
    "by_region AS SELECT region, SUM(units * size) AS volume FROM sale JOIN shop ON shop = shop.id GROUP BY 1",
    "overall AS SELECT SUM(size) AS size FROM shop",
];

/// Each with the index that must answer it. `?` stands for a small number.
const QUERIES: &[(&str, &str)] = &[
    ("copied", "SELECT units, amount FROM sale WHERE shop = ?"),
    ("sparse", "SELECT id FROM sale WHERE units > 3 + ?"),
    (
        "joined",
        "SELECT name, amount FROM region r JOIN shop s ON r.id = region JOIN sale ON s.id = shop WHERE size < ?",
    ),
    ("totals", "SELECT units, SUM(amount), AVG(amount), AVG(id), SUM(id), COUNT(*) FROM sale GROUP BY 1"),
    ("totals", "SELECT SUM(amount), COUNT(amount), COUNT(DISTINCT shop) FROM sale WHERE units = ?"),
    ("totals", "SELECT shop % 2, units, COUNT(*) FROM sale GROUP BY CUBE (shop % 2, units) HAVING COUNT(*) <> ?"),
    ("by_region", "SELECT region, SUM(units * size), COUNT(*) FROM shop, sale WHERE shop.id = shop GROUP BY 1"),
    ("overall", "SELECT COUNT(*), AVG(size) FROM shop"),
];

/// `~` stands for a small number or NULL.
const CHANGES: &[&str] = &[
    "INSERT INTO sale VALUES (?, ~, ~, ~), (?, ~, ~, ?.25), (~, ?, ?, ~)",
    "INSERT INTO sale SELECT n, (n + ?) % 7, NULLIF(n % 6, ?), n / 4.0 FROM generate_series(1, 2?) AS g (n)",
    "INSERT INTO sale SELECT * FROM sale WHERE shop = ? AND units = ?",
    "INSERT INTO shop VALUES (?, ~, ~), (~, ?, ?)",
    "UPDATE sale SET amount = ~ WHERE shop = ?",
    "UPDATE sale SET shop = ~, units = units + 1 WHERE id % 7 = ?",
    "UPDATE shop SET region = ~ WHERE id = ?",
    "UPDATE shop SET id = (id + ?) % 7, size = ~ WHERE region < ?",
    "UPDATE region SET name = 'n?' WHERE id = 3 ELSE INSERT INTO region VALUES (3, NULL)",
    "MERGE INTO region USING (VALUES (?), (7)) AS new (id) ON region.id = new.id
     WHEN MATCHED AND name = 'n?' THEN DELETE WHEN MATCHED THEN UPDATE SET name = 'n?'
     WHEN NOT MATCHED THEN INSERT VALUES (new.id, 'n?')",
    "DELETE FROM sale WHERE units = ? OR amount IS NULL AND shop = ?",
    "DELETE FROM sale USING shop WHERE shop.id = sale.shop AND size = ?",
    "DELETE FROM shop WHERE id = ?",
];

struct Twins {
    plain: Client,
    indexed: Client,
    rng: StdRng,
}

impl Twins {
    async fn new(cluster: &Cluster) -> Self {
        let (plain, indexed) = (cluster.connect().await, cluster.connect().await);
        plain.execute(&format!("CREATE DATABASE plain; DATABASE plain; {TABLES}")).await;
        indexed.execute(TABLES).await;
        let rng = StdRng::seed_from_u64(setting("AMPHORA_TEST_SEED").unwrap_or(1));
        let mut twins = Self { plain, indexed, rng };
        twins.change("INSERT INTO region SELECT n, 'n' || n % 3 FROM generate_series(0, 5) AS g (n)").await;
        twins.change("INSERT INTO shop SELECT n, n % 4, n % 5 FROM generate_series(0, 6) AS g (n)").await;
        twins.change(CHANGES[1]).await;
        for index in INDEXES {
            twins.indexed.execute(&format!("CREATE JOIN INDEX {index}")).await;
        }
        twins
    }

    fn fill(&mut self, template: &str) -> String {
        let fill = |letter: char| match letter {
            '~' if self.rng.random_ratio(1, 4) => "NULL".to_owned(),
            '~' | '?' => self.rng.random_range(0..7).to_string(),
            _ => letter.to_string(),
        };
        template.chars().map(fill).collect()
    }

    async fn change(&mut self, template: &str) {
        let sql = self.fill(template);
        assert_eq!(self.indexed.execute(&sql).await, self.plain.execute(&sql).await, "{sql}");
    }

    async fn compare(&mut self, template: &str) {
        let sql = self.fill(template);
        let (mut found, mut expected) = (self.indexed.query(&sql).await, self.plain.query(&sql).await);
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "{sql}");
    }

    async fn compare_all(&mut self) {
        for (_, query) in QUERIES {
            self.compare(query).await;
        }
        assert_sound(&self.indexed).await;
    }
}

async fn assert_sound(client: &Client) {
    let mut findings = client.query("CHECK ALL TABLES").await;
    findings.retain(|row| row[3] != "NULL");
    assert!(findings.is_empty(), "{findings:?}");
}

#[tokio::test]
async fn random_changes_leave_the_same_answers() {
    let cluster = Cluster::new(3).await;
    let mut twins = Twins::new(&cluster).await;
    for (index, query) in QUERIES {
        let sql = twins.fill(query);
        let plan = twins.indexed.query(&format!("EXPLAIN {sql}")).await.concat().join("\n");
        assert!(plan.contains(&format!("by way of index {index}")), "{sql}\n{plan}");
        let types = async |client: &Client| {
            let statement = client.driver.prepare(&sql).await.unwrap();
            statement.columns().iter().map(|column| column.type_().clone()).collect::<Vec<_>>()
        };
        assert_eq!(types(&twins.indexed).await, types(&twins.plain).await);
    }
    for round in 0..ROUNDS {
        twins.change("BEGIN").await;
        for _ in 0..twins.rng.random_range(1..4) {
            let change = CHANGES.choose(&mut twins.rng).unwrap();
            twins.change(change).await;
        }
        if round % 8 == 3 {
            let rows = twins.fill("?\t?\t?\t?.5\n?\t\\N\t?\t\\N\n");
            for client in [&twins.plain, &twins.indexed] {
                assert_eq!(client.copy_in("COPY sale FROM STDIN", [rows.clone()]).await.unwrap(), 2);
            }
        }
        if round == ROUNDS / 2 {
            twins.change("TRUNCATE sale").await;
            twins.compare_all().await;
        }
        let (_, query) = QUERIES.choose(&mut twins.rng).unwrap();
        twins.compare(query).await;
        twins.change(if round % 5 == 4 { "ROLLBACK" } else { "COMMIT" }).await;
    }
    twins.compare_all().await;
}

/// Too many rows to fetch by key, and enough small writes in one transaction to be spilled together.
#[tokio::test]
async fn large_changes_and_long_transactions_are_followed_and_survive_a_crash() {
    let mut cluster = Cluster::new(1).await;
    let client = cluster.connect().await;
    let setup = "
        CREATE TABLE a (id INT, b INT) PRIMARY INDEX (id); CREATE TABLE b (id INT, n INT) PRIMARY INDEX (id);
        CREATE JOIN INDEX pairs AS SELECT a.id, n FROM a JOIN b ON a.b = b.id;
        CREATE JOIN INDEX sums AS SELECT id, SUM(b) AS total FROM a GROUP BY 1;
        INSERT INTO b SELECT n, n FROM generate_series(0, 9) AS g (n);
        INSERT INTO a SELECT n, n % 10 FROM generate_series(1, 70000) AS g (n);
        DELETE FROM a WHERE id > 1000";
    assert_eq!(client.execute(setup).await, 69_000);
    client.execute("BEGIN").await;
    for _ in 0..10 {
        client.execute("UPDATE a SET b = (b + 1) % 10 WHERE id <= 500").await;
    }
    client.execute("COMMIT").await;
    cluster.crash(&[Node::Pe, Node::Amp(0)]).await;
    let client = cluster.connect().await;
    assert_eq!(client.query("SELECT COUNT(*), SUM(n) FROM a JOIN b ON a.b = b.id").await, [["1000", "4500"]]);
    assert_sound(&client).await;
}

#[tokio::test]
async fn writers_of_different_tables_miss_none_of_each_others_rows() {
    let cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    let setup = "
        CREATE TABLE a (id INT, k INT); CREATE TABLE b (id INT, k INT);
        CREATE JOIN INDEX pairs AS SELECT a.k, COUNT(*) AS pairs FROM a JOIN b ON a.k = b.k GROUP BY 1";
    client.execute(setup).await;
    let write = async |(first, second)| {
        let writer = cluster.connect().await;
        for id in 0..10 {
            writer.execute(&format!("INSERT INTO {first} VALUES ({id}, 1); INSERT INTO {second} SELECT {id}, 1")).await;
        }
    };
    join_all([("a", "b"), ("b", "a"), ("a", "b")].map(write)).await;
    assert_eq!(client.number("SELECT COUNT(*) FROM a JOIN b ON a.k = b.k").await, 900);
    assert_sound(&client).await;
}

/// A small change finds rows by primary and secondary index, and so needs only the AMPs that own them.
#[tokio::test]
async fn a_small_change_scans_nothing() {
    let mut cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    let setup = "
        CREATE TABLE a (id INT, b INT); CREATE TABLE b (id INT, c INT); CREATE TABLE c (id INT, n INT) UNIQUE INDEX (n);
        CREATE JOIN INDEX chain AS SELECT n, a.id FROM a, b, c WHERE a.b = b.id AND b.c = c.n;
        CREATE JOIN INDEX sums AS SELECT b, SUM(id) AS total FROM a GROUP BY 1;
        INSERT INTO b SELECT n, n FROM generate_series(1, 50) AS g (n); INSERT INTO c SELECT * FROM b";
    client.execute(setup).await;
    let key = client.number("SELECT MIN(id) FROM b WHERE HASHAMP(HASHBUCKET(HASHROW(id))) = 0").await;
    cluster.process(Node::Amp(1)).kill();
    client.execute(&format!("INSERT INTO a VALUES ({key}, {key}), ({key}, {key})")).await;
    assert_eq!(client.execute(&format!("DELETE FROM a WHERE id = {key}")).await, 2);
    client.execute(&format!("INSERT INTO a VALUES ({key}, {key})")).await;
    cluster.crash(&[Node::Amp(1)]).await;
    assert_eq!(client.number("SELECT SUM(id) FROM a").await, key);
    assert_sound(&client).await;
}
