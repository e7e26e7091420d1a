//! A flipped byte in any stored file is an error or harmless, and never a different answer.

use std::fs;

use super::image::Image;
use super::{ROWS, create_table, increment, key_on};
use crate::harness::{Client, Cluster, Node, Rows, eventually, setting};

const EVERYTHING: &str = "SELECT count(*), sum(k), sum(k * v) FROM t";

#[tokio::test]
async fn a_damaged_segment_is_named_by_queries_and_by_check() {
    let mut cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    client.execute("CREATE TABLE sound AS SELECT * FROM t WHERE k <= 10").await;
    let (here, expected) = (key_on(&client, 0).await, client.query(EVERYTHING).await);
    cluster.amps[1].kill();
    let segments = cluster.segments().into_iter().filter(|(path, _)| path.starts_with(cluster.dir(Node::Amp(1))));
    let (path, _) = segments.max_by_key(|(_, bytes)| *bytes).unwrap();
    let (name, sound_bytes) = (path.file_name().unwrap().to_str().unwrap(), fs::read(&path).unwrap());

    // Spread out, since a query reads only the columns that it needs.
    let mut bytes = sound_bytes.clone();
    bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
    fs::write(&path, bytes).unwrap();
    cluster.crash(&[Node::Amp(1)]).await;
    for sql in [EVERYTHING, "UPDATE t SET v = 0", "INSERT INTO sound SELECT k + 10, v FROM t"] {
        client.error(sql).await.assert_is("XX001", &["AMP 1", name]);
    }
    assert_eq!(client.number(&format!("SELECT v FROM t WHERE k = {here}")).await, 1);
    assert_eq!(client.number("SELECT sum(v) FROM sound").await, 10);
    let check = cluster.server.run("check", &[]);
    let report = String::from_utf8_lossy(&check.stdout);
    assert!(!check.status.success() && report.contains(name) && report.contains("sound: ok"), "{check:?}");

    fs::write(&path, sound_bytes).unwrap();
    assert_eq!(client.query(EVERYTHING).await, expected);
    assert!(cluster.server.run("check", &[]).status.success());
}

#[tokio::test]
async fn no_flipped_byte_in_any_file_changes_an_answer() {
    let flips_per_file = setting("AMPHORA_TEST_FLIPS").unwrap_or(2);
    let mut cluster = Cluster::new(1).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    // A file of deletes, and small writes that are still in the journal.
    client.execute(&format!("DELETE FROM t WHERE k > {}", ROWS - 1100)).await;
    for key in 1..=5 {
        client.execute(&increment(key)).await;
    }
    let nodes = cluster.nodes();
    let expected = client.query(EVERYTHING).await;
    nodes.iter().for_each(|&node| cluster.process(node).kill());
    let images: Vec<_> = nodes.iter().map(|&node| Image::of(&cluster.dir(node))).collect();

    let mut noticed = 0;
    for (&victim, image) in nodes.iter().zip(&images) {
        for (path, contents) in &image.0 {
            let length = contents.as_ref().map_or(0, |contents| contents.bytes.len());
            for position in (1..=flips_per_file).filter(|_| length > 0).map(|n| length * n / (flips_per_file + 1)) {
                nodes.iter().for_each(|&node| cluster.process(node).kill());
                let mut damaged = image.clone();
                damaged.0.get_mut(path).unwrap().as_mut().unwrap().bytes[position] ^= 1 << (position % 8);
                for (&node, image) in nodes.iter().zip(&images) {
                    if node == victim { &damaged } else { image }.restore(&cluster.dir(node));
                    cluster.restart(node).await;
                }
                let flip = format!("byte {position} of {} on {victim:?}", path.display());
                match answer(&mut cluster, victim).await {
                    Ok(rows) => assert_eq!(rows, expected, "{flip}"),
                    Err(complaint) => {
                        assert!(complaint.contains("is damaged"), "{flip}: {complaint}");
                        noticed += 1;
                    }
                }
            }
        }
    }
    assert!(noticed > 0);
}

/// What the table holds, or else what the query or the node that would not run had to say.
async fn answer(cluster: &mut Cluster, victim: Node) -> Result<Rows, String> {
    eventually("the cluster answers or says why not", async || {
        if cluster.process(victim).exit_status().is_some() {
            return Ok(Err(cluster.process(victim).output()));
        }
        match Client::connect(&cluster.server.pg).await?.try_query(EVERYTHING).await {
            Err(error) if matches!(error.sqlstate.as_str(), "" | "58000") => Err(error),
            outcome => Ok(outcome.map_err(|error| error.to_string())),
        }
    })
    .await
}
