//! A partitioned, indexed table must answer as its plain twin does, whatever is done to both, and must read less.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Client, Cluster, Node, Rows, setting};

const ROUNDS: usize = 40;
const COLUMNS: &str = "(id INT, code BIGINT, day_no INT, tag VARCHAR(12), price DECIMAL(7,2))";
const DESIGN: &str = "PRIMARY INDEX (id)
    PARTITION BY (RANGE_N(day_no BETWEEN 0 AND 899 EACH 100, NO RANGE, UNKNOWN), CASE_N(price < 50, NO CASE OR UNKNOWN))
    UNIQUE INDEX by_code (code) INDEX by_tag (tag) INDEX by_price (day_no, price) ORDER BY VALUES (price)";

/// `#` is the table, `?` a number below 1,000, `~` such a number or NULL, and `@` the first of 5,000 unused codes.
const LOAD: &str =
    "INSERT INTO # SELECT (n + ?) % 1000, @ + n, NULLIF((n * 7 + ?) % 1000, ?), 'a tag ' || (n + ?) % 1000,
    NULLIF((n * 13) % 1000, ?) / 10.0 FROM generate_series(1, 4000) AS g (n)";
const CHANGES: &[&str] = &[
    LOAD,
    "INSERT INTO # VALUES (~, @, ~, 'a tag ?', ~ / 10.0), (?, @ + 1, ?, NULL, NULL)",
    "UPDATE # SET day_no = ~, tag = 'a tag ?' WHERE id = ?",
    "UPDATE # SET id = ~, price = ~ / 10.0 WHERE code IN (?, 1?, 2?)",
    "UPDATE # SET code = -code, day_no = day_no + ? WHERE tag = 'a tag ?'",
    "UPDATE # SET price = 99 - price WHERE day_no BETWEEN ? AND ? AND id < 300",
    "UPDATE # SET tag = NULL WHERE code = ? ELSE INSERT INTO # VALUES (?, @, ?, NULL, 1)",
    "MERGE INTO # t USING (VALUES (?, @), (1?, @ + 1)) AS s (old, new) ON t.code = s.old
     WHEN MATCHED AND price < 30 THEN DELETE WHEN MATCHED THEN UPDATE SET code = s.new
     WHEN NOT MATCHED THEN INSERT VALUES (?, s.new, ~, 'a tag ?', 5)",
    "DELETE FROM # WHERE code = ? OR code = 1?",
    "DELETE FROM # WHERE price = ? / 10.0",
    "DELETE FROM # WHERE day_no > ? AND id % 5 = 0",
];
const FILTERS: &[&str] = &[
    "id = ?",
    "id IN (?, ?) AND day_no < ?",
    "code = ?",
    "code IN (?, -?, 1?, NULL)",
    "tag = 'a tag ?'",
    "tag IN ('a tag ?', 'a tag ?') AND price >= 50",
    "tag BETWEEN 'a tag ?' AND 'a tag ?'",
    "tag IS NULL",
    "price = ? / 10.0",
    "price BETWEEN 49.5 AND 50.?",
    "price IS NULL AND day_no <> ?",
    "day_no = ? AND price = ?",
    "day_no BETWEEN ? AND ?",
    "day_no IS NULL OR day_no > 8?",
    "NOT (day_no < ? OR price < 50)",
    "code IN (SELECT id FROM # WHERE tag = 'a tag ?')",
];
const SUMMARY: &str = "SELECT count(*), sum(id), sum(code), sum(day_no), sum(price), count(tag), min(tag) FROM #";

struct Twins {
    session: Client,
    rng: StdRng,
    next_code: usize,
}

impl Twins {
    fn fill_in(&mut self, template: &str) -> String {
        let code = self.next_code.to_string();
        self.next_code += 5000 * usize::from(template.contains('@'));
        let mut piece = |character| match character {
            '~' if self.rng.random_ratio(1, 4) => "NULL".to_owned(),
            '?' | '~' => self.rng.random_range(0..1000).to_string(),
            '@' => code.clone(),
            other => other.to_string(),
        };
        template.chars().map(&mut piece).collect()
    }

    async fn run(&mut self, template: &str) {
        let sql = self.fill_in(template);
        let mut outcomes: Vec<(u64, Rows)> = Vec::new();
        for table in ["plain", "tuned"] {
            let sql = sql.replace('#', table);
            let reply = self.session.request(&sql).await.unwrap_or_else(|error| panic!("{error}\n{sql}"));
            outcomes.push((reply.count, reply.rows));
        }
        assert_eq!(outcomes[0], outcomes[1], "{sql}");
    }

    async fn compare(&mut self) {
        for _ in 0..3 {
            let filter = FILTERS.choose(&mut self.rng).unwrap();
            self.run(&format!("{SUMMARY} WHERE {filter}")).await;
        }
    }

    /// How many rows storage hands over for a filter, on all nodes.
    async fn rows_read(&self, table: &str, filter: &str) -> u64 {
        let lines = self.session.query(&format!("EXPLAIN ANALYZE SELECT * FROM {table} WHERE {filter}")).await.concat();
        let read = |line: &String| line.split_once(": read ")?.1.split(' ').next()?.parse::<u64>().ok();
        lines.iter().filter_map(read).reduce(|a, b| a + b).unwrap_or_else(|| panic!("no figures in {lines:?}"))
    }
}

async fn loaded(cluster: &Cluster) -> Twins {
    let session = cluster.connect().await;
    session
        .execute(&format!("CREATE TABLE plain {COLUMNS} NO PRIMARY INDEX; CREATE TABLE tuned {COLUMNS} {DESIGN}"))
        .await;
    let mut twins =
        Twins { session, rng: StdRng::seed_from_u64(setting("AMPHORA_TEST_SEED").unwrap_or(1)), next_code: 0 };
    twins.run(LOAD).await;
    twins
}

#[tokio::test]
async fn they_agree_through_changes_rollbacks_and_a_crash() {
    let mut cluster = Cluster::new(3).await;
    let mut twins = loaded(&cluster).await;
    for round in 0..ROUNDS {
        twins.session.execute("BEGIN").await;
        for _ in 0..2 {
            let change = CHANGES.choose(&mut twins.rng).unwrap();
            twins.run(change).await;
        }
        twins.compare().await;
        twins.session.execute(if twins.rng.random_ratio(1, 5) { "ROLLBACK" } else { "COMMIT" }).await;
        if round == ROUNDS / 4 {
            twins
                .session
                .execute(
                    "ALTER TABLE tuned MODIFY PRIMARY INDEX DROP RANGE BETWEEN 0 AND 99 ADD RANGE BETWEEN 900 AND 999",
                )
                .await;
        } else if round == ROUNDS / 2 {
            twins
                .session
                .execute("BEGIN; CREATE UNIQUE INDEX lost (code, id) ON tuned; CREATE INDEX (id, tag) ON tuned")
                .await;
            cluster.crash(&[Node::Pe, Node::Amp(0), Node::Amp(1)]).await;
            twins.session = cluster.connect().await;
            assert_eq!(twins.session.number("SELECT count(DISTINCT IndexNumber) FROM DBC.IndicesV").await, 4);
        }
        twins.compare().await;
    }
    twins.run(SUMMARY).await;
    let findings = twins.session.query("CHECK TABLE tuned").await;
    assert!(findings.iter().all(|row| row[3] == "NULL"), "{findings:?}");
}

#[tokio::test]
async fn partitions_and_indexes_spare_the_reading() {
    let cluster = Cluster::new(3).await;
    let twins = loaded(&cluster).await;
    let bounds = [
        ("code = 77", 1),
        ("tag = 'a tag 77'", 4),
        ("price BETWEEN 7 AND 7.4", 20),
        ("day_no BETWEEN 200 AND 299", 400),
        ("day_no IN (5, 950) AND price >= 50", 800),
    ];
    for (filter, most) in bounds {
        let (plain, tuned) = (twins.rows_read("plain", filter).await, twins.rows_read("tuned", filter).await);
        assert!(plain > 2 * most && (1..=most).contains(&tuned), "{filter} read {tuned} rows, against {plain}");
    }
}
