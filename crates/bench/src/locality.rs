//! What the primary index saves a join: `orders` with `lineitem` where they lie, and with `orders` placed otherwise.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{Setup, report, tpch, wire};

const RUNS: usize = 7;

/// Gives how many times faster the join on the primary index is.
pub async fn run(setup: &Setup) -> Result<f64> {
    let cluster = tpch::loaded_cluster(setup, 1.0).await?;
    let client = cluster.connect().await?;
    let copy = "CREATE TABLE moved AS (SELECT * FROM orders) WITH DATA PRIMARY INDEX (o_custkey)";
    client.batch_execute(&format!("DROP TABLE IF EXISTS moved; {copy}")).await?;
    cluster.settle().await;
    let joins = [("orders", "AMP-local hash join"), ("moved", "redistributed")].map(|(orders, phrase)| {
        let from = format!("FROM {orders} JOIN lineitem ON l_orderkey = o_orderkey");
        (format!("SELECT count(*), sum(l_quantity), max(o_orderdate) {from}"), phrase)
    });
    let (mut best, mut answers) = ([Duration::MAX; 2], Vec::new());
    for _ in 0..RUNS {
        for ((sql, phrase), best) in joins.iter().zip(&mut best) {
            let (plan, _) = wire::query(&client, &format!("EXPLAIN {sql}")).await?;
            let plan: Vec<_> = plan.iter().flatten().flatten().map(|line| line.trim()).collect();
            ensure!(plan.join(" ").contains(phrase), "the plan does not say \"{phrase}\": {plan:?}");
            let (rows, time) = wire::query(&client, sql).await?;
            answers.push(rows);
            *best = time.min(*best);
        }
    }
    client.batch_execute("DROP TABLE moved").await?;
    ensure!(answers.iter().all(|rows| *rows == answers[0]), "the joins gave different answers");
    let caption = format!("All orders with their line items; {}; best of {RUNS}.", setup.describe());
    report::heading(&caption, &["", "Orders redistributed", "On the primary index", "Ratio"]);
    report::times("Join", best[1], best[0]);
    Ok(best[1].div_duration_f64(best[0]))
}
