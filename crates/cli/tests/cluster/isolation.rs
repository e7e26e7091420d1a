//! Two sessions are stepped through the orders in which weaker systems go wrong.
//!
//! A statement that has to wait is sent, and the test goes on once a third session sees it blocked.

use crate::harness::{Client, Cluster, Pending};

const SERIALIZABLE: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";

struct Scene {
    first: Client,
    second: Client,
    observer: Client,
    cluster: Cluster,
}

impl Scene {
    async fn new() -> Self {
        let cluster = Cluster::new(2).await;
        let (first, second, observer) = tokio::join!(cluster.connect(), cluster.connect(), cluster.connect());
        observer.execute("CREATE TABLE t (k INTEGER, v INTEGER) UNIQUE PRIMARY INDEX (k)").await;
        let scene = Self { first, second, observer, cluster };
        scene.reset().await;
        scene
    }

    async fn reset(&self) {
        self.observer.execute("DELETE FROM t; INSERT INTO t VALUES (1, 10), (2, 20)").await;
    }

    async fn second_blocks_on<'a>(&'a self, sql: &'a str) -> Pending<'a> {
        self.second.send_until("blocked", &self.observer, sql).await
    }

    /// What is committed, as "k:v k:v".
    async fn rows(&self) -> String {
        let rows = self.observer.query("SELECT * FROM t ORDER BY k").await;
        rows.iter().map(|row| row.join(":")).collect::<Vec<_>>().join(" ")
    }
}

#[tokio::test]
async fn an_update_that_waited_builds_on_the_one_before() {
    let scene = Scene::new().await;
    let increments = [
        "UPDATE t SET v = v + 1 WHERE k = 1",
        "UPDATE t SET v = v + 1 WHERE v < 20",
        "UPDATE t SET v = v + 1 WHERE k = 1 ELSE INSERT INTO t VALUES (1, 0)",
        "MERGE INTO t USING (SELECT 1 AS k) AS s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = v + 1",
    ];
    for (earlier, later) in increments.iter().flat_map(|earlier| increments.map(|later| (earlier, later))) {
        scene.first.execute(&format!("BEGIN; {earlier}")).await;
        let update = scene.second_blocks_on(later).await;
        scene.first.execute("COMMIT").await;
        assert_eq!(update.await.unwrap().count, 1);
        assert_eq!(scene.rows().await, "1:12 2:20", "{earlier}, then {later}");
        scene.reset().await;
    }
}

#[tokio::test]
async fn a_writer_that_waited_finds_rows_where_they_now_are() {
    let scene = Scene::new().await;
    for (sql, count, rows) in [
        ("UPDATE t SET v = 0 WHERE k = 1", 0, "2:20 7:10"),
        ("UPDATE t SET v = 0 WHERE k = 7", 1, "2:20 7:0"),
        ("DELETE FROM t WHERE v = 10", 1, "2:20"),
        ("INSERT INTO t VALUES (1, 0)", 1, "1:0 2:20 7:10"),
    ] {
        scene.first.execute("BEGIN; UPDATE t SET k = v - 3 WHERE k = 1").await;
        let change = scene.second_blocks_on(sql).await;
        scene.first.execute("COMMIT").await;
        assert_eq!((change.await.unwrap().count, scene.rows().await.as_str()), (count, rows), "{sql}");
        scene.reset().await;
    }
}

#[tokio::test]
async fn a_locking_read_keeps_an_update_from_being_lost() {
    let scene = Scene::new().await;
    for read in [
        "SELECT v FROM t WHERE k = 1 FOR UPDATE",
        "SELECT v FROM t WHERE v < 20 FOR UPDATE",
        "LOCKING ROW FOR WRITE SELECT v FROM t WHERE k = 1",
        "LOCKING TABLE t FOR WRITE SELECT v FROM t WHERE k = 1",
    ] {
        assert_eq!(scene.first.number(&format!("BEGIN; {read}")).await, 10);
        let later_read = scene.second_blocks_on(read).await;
        scene.first.execute("UPDATE t SET v = 11 WHERE k = 1; COMMIT").await;
        assert_eq!(later_read.await.unwrap().rows, [["11"]], "{read}");
        scene.reset().await;
    }
}

#[tokio::test]
async fn two_transactions_cannot_both_update_what_both_have_read() {
    let scene = Scene::new().await;
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        for session in [&scene.first, &scene.second] {
            assert_eq!(
                session.number(&format!("BEGIN ISOLATION LEVEL {level}; SELECT v FROM t WHERE k = 1")).await,
                10
            );
        }
        let update = scene.second_blocks_on("UPDATE t SET v = 12 WHERE k = 1").await;
        scene.first.error("UPDATE t SET v = 11 WHERE k = 1").await.assert_is("40P01", &[]);
        update.await.unwrap();
        tokio::join!(scene.first.execute("ROLLBACK"), scene.second.execute("COMMIT"));
        assert_eq!(scene.rows().await, "1:12 2:20");
        scene.reset().await;
    }
}

/// Each sees that the rows add up to 30, and takes 30 from a different one.
#[tokio::test]
async fn write_skew_passes_in_read_committed_and_not_in_serializable() {
    let scene = Scene::new().await;
    let withdrawals = ["UPDATE t SET v = v - 30 WHERE k = 1", "UPDATE t SET v = v - 30 WHERE k = 2"];
    let both_read = async |begin: &str, read: &str| {
        for session in [&scene.first, &scene.second] {
            assert_eq!(session.number(&format!("{begin}; {read}")).await, 30);
        }
    };
    for read in [
        "SELECT sum(v) FROM t",
        "SELECT sum(v) FROM t WHERE k IN (1, 2)",
        "SELECT (SELECT v FROM t WHERE k = 1) + (SELECT v FROM t WHERE k = 2)",
    ] {
        both_read("BEGIN", read).await;
        scene.second.execute(withdrawals[1]).await;
        scene.first.execute(withdrawals[0]).await;
        tokio::join!(scene.first.execute("COMMIT"), scene.second.execute("COMMIT"));
        assert_eq!(scene.rows().await, "1:-20 2:-10");
        scene.reset().await;

        both_read(SERIALIZABLE, read).await;
        let withdrawal = scene.second_blocks_on(withdrawals[1]).await;
        scene.first.error(withdrawals[0]).await.assert_is("40P01", &[]);
        withdrawal.await.unwrap();
        tokio::join!(scene.first.execute("COMMIT"), scene.second.execute("COMMIT"));
        assert_eq!(scene.rows().await, "1:10 2:-10", "{read}");
        scene.reset().await;
    }
}

#[tokio::test]
async fn a_serializable_read_keeps_out_the_rows_that_it_did_not_find() {
    let scene = Scene::new().await;
    scene.observer.execute("CREATE VIEW large AS SELECT * FROM t WHERE v > 20").await;
    for read in [
        "SELECT * FROM t WHERE k = 3",
        "SELECT * FROM t WHERE v = 30",
        "SELECT * FROM large",
        "SELECT 1 WHERE EXISTS (SELECT * FROM t WHERE v = 30)",
    ] {
        assert!(scene.first.query(&format!("{SERIALIZABLE}; {read}")).await.is_empty());
        let insert = scene.second_blocks_on("INSERT INTO t VALUES (3, 30)").await;
        assert!(scene.first.query(read).await.is_empty());
        scene.first.execute("COMMIT").await;
        insert.await.unwrap();
        assert_eq!(scene.first.query(read).await.len(), 1);
        scene.reset().await;
    }
}

#[tokio::test]
async fn a_deadlock_aborts_the_transaction_that_closes_it_and_frees_the_other_at_once() {
    let scene = Scene::new().await;
    scene.first.execute("BEGIN; UPDATE t SET v = v + 1 WHERE k = 1").await;
    scene.second.execute("BEGIN; UPDATE t SET v = v + 100 WHERE k = 2").await;
    let update = scene.second_blocks_on("UPDATE t SET v = v + 100 WHERE k = 1").await;
    scene.first.error("UPDATE t SET v = v + 1 WHERE k = 2").await.assert_is("40P01", &["2631"]);
    update.await.unwrap();
    scene.first.error("SELECT 1").await.assert_is("25P02", &[]);
    tokio::join!(scene.first.execute("COMMIT"), scene.second.execute("COMMIT"));
    assert_eq!(scene.rows().await, "1:110 2:120");
}

#[tokio::test]
async fn of_two_inserts_of_one_key_exactly_one_stays() {
    let scene = Scene::new().await;
    let inserts = |v: i32| {
        [
            format!("INSERT INTO t VALUES (3, {v})"),
            format!("INSERT INTO t SELECT k + 2, {v} FROM t WHERE v = 10"),
            format!("MERGE INTO t USING (SELECT 3 AS k) AS s ON FALSE WHEN NOT MATCHED THEN INSERT VALUES (s.k, {v})"),
        ]
    };
    for (earlier, later) in inserts(1).iter().flat_map(|earlier| inserts(2).map(|later| (earlier, later))) {
        for (end, error, rows) in [("COMMIT", Some("23505"), "1:10 2:20 3:1"), ("ROLLBACK", None, "1:10 2:20 3:2")] {
            scene.first.execute(&format!("BEGIN; {earlier}")).await;
            let insert = scene.second_blocks_on(&later).await;
            scene.first.execute(end).await;
            assert_eq!(insert.await.err().map(|error| error.sqlstate).as_deref(), error, "{earlier}, then {later}");
            assert_eq!(scene.rows().await, rows);
            scene.reset().await;
        }
    }
}

#[tokio::test]
async fn racing_upserts_of_a_new_key_insert_it_once() {
    let scene = Scene::new().await;
    let session = async || {
        let client = scene.cluster.connect().await;
        for key in 3..13 {
            client
                .execute(&format!("UPDATE t SET v = v + 1 WHERE k = {key} ELSE INSERT INTO t VALUES ({key}, 1)"))
                .await;
        }
    };
    futures::future::join_all((0..4).map(|_| session())).await;
    assert_eq!(scene.observer.query("SELECT v FROM t WHERE k > 2").await, [["4"]; 10]);
}

#[tokio::test]
async fn writers_of_different_rows_do_not_wait_for_each_other() {
    let scene = Scene::new().await;
    scene.observer.execute("CREATE TABLE landing (k INTEGER) NO PRIMARY INDEX").await;
    for (session, key) in [(&scene.first, 1), (&scene.second, 2)] {
        session.execute("SET lock_timeout = '1ms'").await;
        session.execute(&format!("BEGIN; UPDATE t SET v = 0 WHERE k = {key}; INSERT INTO t VALUES (-{key}, 1)")).await;
        session.execute(&format!("INSERT INTO landing VALUES ({key})")).await;
        session.copy_in("COPY landing FROM STDIN", ["10\n"]).await.unwrap();
    }
    tokio::join!(scene.first.execute("COMMIT"), scene.second.execute("COMMIT"));
    assert_eq!(scene.rows().await, "-2:1 -1:1 1:0 2:0");
    assert_eq!(scene.observer.number("SELECT sum(k) FROM landing").await, 23);
}

#[tokio::test]
async fn readers_never_wait_and_see_nothing_uncommitted() {
    let scene = Scene::new().await;
    scene.observer.execute("SET lock_timeout = '1ms'").await;
    for change in [
        "UPDATE t SET v = 0 WHERE k = 1",
        "UPDATE t SET k = k + 1, v = 0",
        "DELETE FROM t",
        "TRUNCATE t",
        "LOCK TABLE t",
        "ALTER TABLE t DROP COLUMN v",
        "RENAME TABLE t TO u",
        "DROP TABLE t",
    ] {
        scene.first.execute(&format!("BEGIN; {change}")).await;
        // Nor do they queue behind a writer that is waiting.
        let writer = scene.second_blocks_on("UPDATE t SET v = v").await;
        assert_eq!(scene.rows().await, "1:10 2:20", "{change}");
        for read in [
            "SELECT v FROM t WHERE k = 1",
            "LOCKING TABLE t FOR ACCESS SELECT min(v) FROM t",
            "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY; SELECT min(v) FROM t",
        ] {
            assert_eq!(scene.observer.number(read).await, 10, "{change}, then {read}");
        }
        tokio::join!(scene.observer.execute("COMMIT"), scene.first.execute("ROLLBACK"));
        assert_eq!(writer.await.unwrap().count, 2);
    }
}

#[tokio::test]
async fn a_dropped_connection_rolls_back() {
    let scene = Scene::new().await;
    scene.first.execute("BEGIN; UPDATE t SET v = 0; INSERT INTO t VALUES (3, 0); CREATE TABLE u (k INTEGER)").await;
    let update = scene.second_blocks_on("UPDATE t SET v = v + 1").await;
    scene.first.hang_up();
    assert_eq!(update.await.unwrap().count, 2);
    assert_eq!(scene.rows().await, "1:11 2:21");
    scene.observer.execute("CREATE TABLE u (k INTEGER)").await;
}

#[tokio::test]
async fn a_connection_dropped_while_it_waits_gives_up_its_locks_and_never_commits() {
    let scene = Scene::new().await;
    scene.first.execute("BEGIN; UPDATE t SET v = 11 WHERE k = 1").await;
    let request = scene.second_blocks_on("UPDATE t SET v = 0 WHERE k = 2; UPDATE t SET v = 0 WHERE k = 1").await;
    scene.second.hang_up();
    request.await.unwrap_err();
    scene.observer.execute("UPDATE t SET v = v + 1 WHERE k = 2").await;
    scene.first.execute("COMMIT").await;
    scene.observer.wait_for("SELECT * FROM DBC.LocksV", &[]).await;
    assert_eq!(scene.rows().await, "1:11 2:21");
}

#[tokio::test]
async fn of_two_tables_of_one_name_exactly_one_stays() {
    let scene = Scene::new().await;
    for (end, error, value) in [("COMMIT", Some("42P07"), 1), ("ROLLBACK", None, 2)] {
        scene.first.execute("BEGIN; CREATE TABLE u (k INTEGER); INSERT INTO u VALUES (1)").await;
        scene.observer.error("SELECT * FROM u").await.assert_is("42P01", &[]);
        let create = scene.second_blocks_on("CREATE TABLE u AS SELECT 2 AS k").await;
        scene.first.execute(end).await;
        assert_eq!(create.await.err().map(|error| error.sqlstate).as_deref(), error);
        assert_eq!(scene.observer.number("SELECT k FROM u").await, value);
        scene.observer.execute("DROP TABLE u").await;
    }
}

#[tokio::test]
async fn a_writer_that_waited_for_a_new_definition_follows_it() {
    let scene = Scene::new().await;
    let insert = "INSERT INTO t (k, v) VALUES (3, 30)";
    for (change, outcome) in [
        ("ALTER TABLE t ADD COLUMN w INTEGER DEFAULT 5", Ok("1:10:5 2:20:5 3:30:5")),
        ("TRUNCATE t", Ok("3:30")),
        ("DROP TABLE t; CREATE TABLE t (v INTEGER, k INTEGER)", Ok("30:3")),
        ("ALTER TABLE t ADD CHECK (v < 30)", Err("23514")),
        ("ALTER TABLE t DROP COLUMN v", Err("42703")),
        ("RENAME TABLE t TO u", Err("42P01")),
        ("DROP TABLE t", Err("42P01")),
    ] {
        // Any plan that the session keeps is for the old definition.
        scene.second.execute(&format!("BEGIN; {insert}; ROLLBACK")).await;
        scene.first.execute(&format!("BEGIN; {change}")).await;
        let pending = scene.second_blocks_on(insert).await;
        scene.first.execute("COMMIT").await;
        match pending.await {
            Ok(_) => assert_eq!(Ok(scene.rows().await.as_str()), outcome, "{change}"),
            Err(error) => assert_eq!(Err(error.sqlstate.as_str()), outcome, "{change}: {error}"),
        }
        scene.observer.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (k INTEGER PRIMARY KEY, v INTEGER)").await;
        scene.reset().await;
    }
}

#[tokio::test]
async fn a_new_constraint_waits_for_writers_and_checks_their_rows() {
    let scene = Scene::new().await;
    for (constraint, sqlstate) in [("ADD CHECK (v < 30)", "23514"), ("ADD COLUMN w INTEGER NOT NULL", "23502")] {
        scene.observer.execute("DELETE FROM t").await;
        scene.first.execute("BEGIN; INSERT INTO t VALUES (3, 30)").await;
        let sql = format!("ALTER TABLE t {constraint}");
        let alter = scene.second_blocks_on(&sql).await;
        scene.first.execute("COMMIT").await;
        alter.await.unwrap_err().assert_is(sqlstate, &[]);
    }
}

#[tokio::test]
async fn a_snapshot_keeps_the_definitions_of_its_time() {
    let scene = Scene::new().await;
    let read = "SELECT * FROM t ORDER BY k";
    let before = scene.first.query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {read}")).await;
    for change in ["ALTER TABLE t DROP COLUMN v", "TRUNCATE t", "DROP TABLE t", "CREATE TABLE t AS SELECT 'new' AS k"] {
        scene.second.execute(change).await;
        assert_eq!(scene.first.query(read).await, before, "{change}");
    }
    assert_eq!(scene.first.query(&format!("COMMIT; {read}")).await, [["new"]]);
}
