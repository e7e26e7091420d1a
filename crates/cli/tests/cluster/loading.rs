//! COPY and `amphora load`, which a script cannot drive.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;

use crate::harness::{Cluster, LocalCluster};

const NOTES: &str = "CREATE TABLE notes (id INTEGER NOT NULL, note VARCHAR(12)) UNIQUE PRIMARY INDEX (id)";

#[tokio::test]
async fn copy_returns_what_it_was_given_however_the_bytes_are_cut() {
    let cluster = Cluster::new(3).await;
    let client = cluster.connect().await;
    client.execute(NOTES).await;
    let formats = [
        ("", "1\t\\N\n2\t\n3\ta\\tb\\nc\\\\\n4\té,\"q\"\n"),
        ("(FORMAT csv, HEADER)", "id,note\n1,\n2,\"\"\n3,\"a\tb\nc\\\"\n4,\"é,\"\"q\"\"\"\n"),
    ];
    for (options, text) in formats {
        let bytes = text.bytes().map(|byte| vec![byte]);
        assert_eq!(client.copy_in(&format!("COPY notes FROM STDIN {options}"), bytes).await.unwrap(), 4);
        let notes = client.query("SELECT note FROM notes ORDER BY id").await.concat();
        assert_eq!(notes, ["NULL", "(empty)", "a\tb\nc\\", "é,\"q\""]);
        let sql = format!("COPY (SELECT * FROM notes ORDER BY id) TO STDOUT {options}");
        assert_eq!(client.copy_out(&sql).await.unwrap(), text);
        client.execute("TRUNCATE notes").await;
    }
}

#[tokio::test]
async fn copy_fills_in_defaults_and_identities() {
    let cluster = Cluster::new(3).await;
    let client = cluster.connect().await;
    client.execute("CREATE TABLE t (id BIGSERIAL PRIMARY KEY, a INTEGER, b INTEGER DEFAULT 5)").await;
    client.copy_in("COPY t (a) FROM STDIN", ["1\n2\n3\n"]).await.unwrap();
    assert_eq!(client.query("SELECT count(DISTINCT id), sum(a), sum(b) FROM t").await, [["3", "6", "15"]]);
}

#[tokio::test]
async fn a_row_on_which_an_expression_fails_is_named() {
    let cluster = Cluster::new(1).await;
    let client = cluster.connect().await;
    for definition in ["(a INTEGER CHECK (6 / a > 0))", "(a INTEGER) PARTITION BY RANGE_N(6 / a BETWEEN 0 AND 9)"] {
        client.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t {definition}")).await;
        client.copy_in("COPY t FROM STDIN", ["1\n2\n0\n3\n"]).await.unwrap_err().assert_is("22012", &["line 3"]);
    }
}

#[tokio::test]
async fn a_bad_row_is_named_and_nothing_of_its_load_stays() {
    let cluster = Cluster::new(3).await;
    let client = cluster.connect().await;
    client.execute(NOTES).await;
    let good: String = (1..=50_000).map(|id| format!("{id},fine\n")).collect();
    let cases: [(&[u8], &str, &[&str]); 7] = [
        (b"x,a\n", "22P02", &["line 50001", "id"]),
        (b"3000000000,a\n", "22003", &["line 50001", "id"]),
        (b"0,far too long a note\n", "22001", &["line 50001", "note"]),
        (b"0,a,b\n", "22P04", &["line 50001"]),
        (b"0,\xff\n", "22021", &["line 50001"]),
        (b",a\n", "23502", &["id"]),
        (b"7,again\n", "23505", &["2801"]),
    ];
    for (bad, sqlstate, phrases) in cases {
        let chunks = [good.clone().into_bytes(), bad.to_vec()];
        let error = client.copy_in("COPY notes FROM STDIN (FORMAT csv)", chunks).await.unwrap_err();
        assert_eq!(error.sqlstate, sqlstate, "{error}");
        assert!(phrases.iter().all(|phrase| error.message.contains(phrase)), "{error}");
        assert_eq!(client.number("SELECT count(*) FROM notes").await, 0);
    }
}

#[tokio::test]
async fn load_reads_csv_tsv_and_parquet_and_the_rows_outlast_a_restart() {
    let mut cluster = LocalCluster::start(3);
    cluster.server.connect().await.execute(NOTES).await;
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.csv", "b.tsv", "c.parquet"].map(|name| folder.path().join(name));
    fs::write(&paths[0], "ID,Note\n1,one\n2,two\n").unwrap();
    fs::write(&paths[1], "3\tthree\n").unwrap();
    let (ids, notes): (ArrayRef, ArrayRef) =
        (Arc::new(Int64Array::from(vec![4])), Arc::new(StringArray::from(vec!["four"])));
    let batch = RecordBatch::try_from_iter([("id", ids), ("note", notes)]).unwrap();
    let mut writer = ArrowWriter::try_new(File::create(&paths[2]).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    for path in &paths {
        let output = cluster.server.run("load", &["notes", path.to_str().unwrap()]);
        assert!(output.status.success(), "{output:?}");
    }

    assert!(cluster.process.terminate().success());
    let cluster = cluster.restart();
    let notes = cluster.server.connect().await.query("SELECT note FROM notes ORDER BY id").await;
    assert_eq!(notes.concat(), ["one", "two", "three", "four"]);
}
