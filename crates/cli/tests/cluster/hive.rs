//! Hive's workflow, as a Hive user would type it into the shell.

use std::fs::{self, File};
use std::path::Path;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;

use crate::harness::{Cluster, Node, amphora};

/// Runs a script with `home` for `~`, and gives all that it printed.
fn run_script(cluster: &Cluster, home: &Path, script: &str) -> Result<String, String> {
    fs::write(home.join("script.hql"), script).unwrap();
    let mut command = amphora();
    command.args(["sql", "--server", &cluster.server.grpc, "-f", "script.hql"]).current_dir(home).env("HOME", home);
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}

fn ids_in_segment(path: &str) -> Vec<i32> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap().build().unwrap();
    let ids =
        |batch: arrow::array::RecordBatch| arrow::array::Int32Array::from(batch["c1"].to_data()).values().to_vec();
    batches.flat_map(|batch| ids(batch.unwrap())).collect()
}

#[tokio::test]
async fn an_index_is_built_used_read_and_exported() {
    let (cluster, home) = (Cluster::new(3).await, TempDir::new().unwrap());
    let lines: String = (1..=20_000).map(|id| format!("{id}\tA \"sentence\", with no quoting.\n")).collect();
    fs::write(home.path().join("dual.txt"), lines).unwrap();
    let script = r#"
        use default;
        create table table01( id int, name string) ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t';
        load data local inpath '~/dual.txt' overwrite into table table01;
        load data local inpath 'dual.txt' overwrite into table default.table01;
        create table table02 as select id, name as text from table01;
        create index table02_index on table table02(id)
            as 'org.apache.hadoop.hive.ql.index.compact.CompactIndexHandler' with deferred rebuild;
        select count(*) as `Entries Before` from default__table02_table02_index__ having count(*) = 0;
        alter index table02_index on table02 rebuild;
        show formatted index on table02;
        SET hive.input.format=org.apache.hadoop.hive.ql.io.HiveInputFormat;
        insert into table02 values (5000, 'added later');
        Insert overwrite directory "/tmp/index_data" select `_bucketname`, `_offsets`
            from default__table02_table02_index__ where id =5000;
        Set hive.index.compact.file=/tmp/index_data;
        select * from `Table02` where id =7;
        explain select * from table02 where id =7;
    "#;
    let printed = run_script(&cluster, home.path(), script).unwrap();
    let expected = [
        "LOAD 20000",
        "entries before",
        "(1 row)",
        "default__table02_table02_index__",
        "compact",
        "is not needed",
        "A \"sentence\", with no quoting.",
        "by way of index table02_index",
    ];
    assert!(expected.iter().all(|phrase| printed.contains(phrase)), "{printed}");

    let session = cluster.connect().await;
    assert_eq!(session.query("SELECT TableKind FROM DBC.TablesV").await.concat(), ["O", "O"]);
    assert_eq!(session.number("SELECT count(*) FROM table01").await, 20_000);
    session.error("DROP TABLE default__table02_table02_index__").await.assert_is("42809", &["is an index"]);

    // Upkeep may replace the segments at any time, and then the export is made again.
    let exported = cluster.dir(Node::Pe).join("files/tmp/index_data/000000_0");
    assert!(fs::read_to_string(&exported).unwrap().contains(".parquet\x01"));
    let export = "INSERT OVERWRITE DIRECTORY '/tmp/index_data' SELECT _bucketname, _offsets FROM default__table02_table02_index__ WHERE id = 5000";
    let ids = crate::harness::eventually("the exported segments exist", async || {
        session.execute(export).await;
        let mut ids = Vec::new();
        for (segment, offsets) in
            fs::read_to_string(&exported).unwrap().lines().filter_map(|line| line.split_once('\x01'))
        {
            let copy = home.path().join("segment");
            fs::copy(segment, &copy)?;
            let stored = ids_in_segment(copy.to_str().unwrap());
            ids.extend(offsets.split('\x02').map(|offset| stored[offset.parse::<usize>().unwrap()]));
        }
        Ok::<_, std::io::Error>(ids)
    });
    assert_eq!(ids.await, [5000, 5000]);
}

#[tokio::test]
async fn text_is_read_by_hives_rules() {
    let (cluster, home) = (Cluster::new(2).await, TempDir::new().unwrap());
    let folder = home.path().join("parts");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a"), "1,a,b\r\n2\r\nx,c").unwrap();
    fs::write(folder.join("b"), "\u{feff}3,\\N\n4,\"p,q\"\n 5,\n99999999999,big\n").unwrap();
    fs::write(folder.join("_SUCCESS"), "not data").unwrap();
    fs::write(home.path().join("latin1"), b"6,ok\n7,caf\xe9\n").unwrap();
    let script =
        "CREATE TABLE t (id INT, name STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' STORED AS TEXTFILE;
        LOAD DATA LOCAL INPATH 'parts' INTO TABLE t;";
    let printed = run_script(&cluster, home.path(), script).unwrap();
    assert!(printed.contains("did not fit their columns: 4") && printed.contains("left out: 2"), "{printed}");

    for (file, cause) in [("latin1", "line 2"), ("missing", "could not read")] {
        let failure =
            run_script(&cluster, home.path(), &format!("LOAD DATA LOCAL INPATH '{file}' OVERWRITE INTO TABLE t"));
        assert!(failure.as_ref().is_err_and(|printed| printed.contains(cause)), "{failure:?}");
    }
    let session = cluster.connect().await;
    let rows = session.query("SELECT concat(id, '|', coalesce(name, 'null')) FROM t ORDER BY 1").await.concat();
    assert_eq!(rows, ["1|a", "2|null", "3|null", "4|\"p", "|", "|big", "|c"]);
    session.error("LOAD DATA LOCAL INPATH 'parts' INTO TABLE t").await.assert_is("0A000", &["LOCAL"]);
}

#[tokio::test]
async fn the_file_area_holds_what_is_written_and_cannot_be_left() {
    let cluster = Cluster::new(2).await;
    let (session, area) = (cluster.connect().await, cluster.dir(Node::Pe).join("files"));
    let format = r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' ESCAPED BY '\\' NULL DEFINED AS 'nil'";
    let values = r"SELECT * FROM (VALUES (1, E'a|b\\\n', true), (2, NULL, false)) AS v";
    session.execute(&format!("CREATE TABLE t (n INT, s STRING, b BOOLEAN) {format}")).await;
    assert_eq!(session.execute(&format!("INSERT OVERWRITE DIRECTORY 'out' {format} {values}")).await, 2);
    session.error(&format!("INSERT OVERWRITE DIRECTORY 'out' {values}")).await.assert_is("22P04", &["line break"]);
    assert_eq!(fs::read_to_string(area.join("user/dbc/out/000000_0")).unwrap(), "1|a\\|b\\\\\\n|true\n2|nil|false\n");

    let load = "LOAD DATA INPATH 'hdfs://namenode:8020/user/dbc/out' INTO TABLE t";
    session.execute(&format!("BEGIN; {load}; ROLLBACK; {load}")).await;
    assert_eq!(session.query("SELECT * FROM t ORDER BY 1").await, session.query(values).await);
    session.error(load).await.assert_is("58P01", &["no files"]);
    assert!(area.join("user/hive/warehouse/t/000000_0").is_file());

    let outside = TempDir::new().unwrap();
    fs::write(outside.path().join("kept"), "1").unwrap();
    std::os::unix::fs::symlink(outside.path(), area.join("link")).unwrap();
    for path in ["/", "/../kv", "../../../kv", "/link", "/link/kept", "file:///kv", ""] {
        session.error(&format!("LOAD DATA INPATH '{path}' INTO TABLE t")).await.assert_is("42501", &[]);
        session.error(&format!("INSERT OVERWRITE DIRECTORY '{path}' SELECT 1")).await.assert_is("42501", &[]);
    }
    assert!(outside.path().join("kept").is_file());
}
