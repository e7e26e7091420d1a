//! A node on the wrong directory is refused with the reason, and the right directory brings everything back.

use super::image::Image;
use super::{ROWS, create_table, increment, key_on};
use crate::harness::Node::{self, Amp, Pe};
use crate::harness::{Cluster, eventually};

/// Kills the node and copies its directory.
fn back_up(cluster: &mut Cluster, node: Node) -> Image {
    cluster.process(node).kill();
    Image::of(&cluster.dir(node))
}

async fn restart_from(cluster: &mut Cluster, node: Node, image: &Image) {
    cluster.process(node).kill();
    image.restore(&cluster.dir(node));
    cluster.restart(node).await;
}

async fn assert_refused(cluster: &Cluster, amp: usize, reason: &str) {
    let client = cluster.connect().await;
    let sql = format!("SELECT State FROM DBC.AMPsV WHERE Vproc = {amp} AND Reason LIKE '%{reason}%'");
    client.wait_for(&sql, &["refused"]).await;
    let error = client.error("SELECT sum(v) FROM t").await;
    error.assert_is("58000", &["data directory"]);
    eventually("the log says why", async || cluster.pe.output().contains(reason).then_some(()).ok_or(reason)).await;
}

async fn assert_whole(cluster: &Cluster, sum: i64) {
    cluster.server.wait_until_online().await;
    assert_eq!(cluster.connect().await.number("SELECT sum(v) FROM t").await, sum);
}

#[tokio::test]
async fn swapped_directories_are_refused() {
    let mut cluster = Cluster::new(2).await;
    create_table(&cluster.connect().await).await;
    let images = [0, 1].map(|amp| back_up(&mut cluster, Amp(amp)));
    for amp in [0, 1] {
        restart_from(&mut cluster, Amp(amp), &images[1 - amp]).await;
    }
    assert_refused(&cluster, 0, "belongs to AMP 1").await;
    assert_refused(&cluster, 1, "belongs to AMP 0").await;

    // They are swapped back as they now are, so the refusal must have left them sound.
    let swapped = [0, 1].map(|amp| back_up(&mut cluster, Amp(amp)));
    for amp in [0, 1] {
        restart_from(&mut cluster, Amp(amp), &swapped[1 - amp]).await;
    }
    assert_whole(&cluster, ROWS).await;
}

#[tokio::test]
async fn a_blank_foreign_or_stale_directory_is_refused() {
    let foreign = back_up(&mut Cluster::new(2).await, Amp(1));
    let mut cluster = Cluster::new(2).await;
    let client = cluster.connect().await;
    create_table(&client).await;
    let key = key_on(&client, 1).await;
    // Taken within the epoch, so that it lacks nothing but one commit.
    cluster.amps[1].freeze();
    let stale = Image::of(&cluster.dir(Amp(1)));
    cluster.amps[1].thaw();
    client.wait_for(&increment(key), &[]).await;
    let current = back_up(&mut cluster, Amp(1));

    for (image, reason) in [(Image::default(), "is blank"), (foreign, "another cluster"), (stale, "is stale")] {
        restart_from(&mut cluster, Amp(1), &image).await;
        assert_refused(&cluster, 1, reason).await;
        // The PE knows it from its log, and not merely from memory.
        cluster.restart(Pe).await;
        assert_refused(&cluster, 1, reason).await;
    }
    restart_from(&mut cluster, Amp(1), &current).await;
    assert_whole(&cluster, ROWS + 1).await;
}

#[tokio::test]
async fn a_stale_or_blank_pe_changes_nothing_on_the_amps() {
    let mut cluster = Cluster::new(2).await;
    create_table(&cluster.connect().await).await;
    let stale = back_up(&mut cluster, Pe);
    cluster.crash(&[Pe]).await;
    cluster.connect().await.execute("UPDATE t SET v = 2").await;
    let current = back_up(&mut cluster, Pe);

    for (image, reason) in [(stale, "the PE's directory is stale"), (Image::default(), "another cluster")] {
        image.restore(&cluster.dir(Pe));
        cluster.spawn(Pe).await;
        eventually("the PE says why", async || cluster.pe.output().contains(reason).then_some(()).ok_or(reason)).await;
        if !image.0.is_empty() {
            assert!(!eventually("the PE stops", async || cluster.pe.exit_status().ok_or(())).await.success());
        }
        cluster.pe.kill();
    }
    restart_from(&mut cluster, Pe, &current).await;
    assert_whole(&cluster, 2 * ROWS).await;
}
