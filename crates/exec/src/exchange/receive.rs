//! The reading end of an exchange.

use std::sync::Arc;

use amphora_core::Result;
use amphora_functions::{from_error, to_error};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::Lane;
use crate::pipeline::KeyTest;
use crate::source::with_schema;
use crate::{BATCH_ROWS, Batches, Query, Receive, Site, StageId};

/// Each test goes to every sender.
const MOST_TEST_BYTES: usize = 1 << 20;

/// The rows that a stage makes for this node. With an order, each AMP sends its rows in it, and they are merged.
/// The senders are told of `keys`, so that they need not send rows that fail one.
pub fn receive(
    query: &Arc<Query>,
    from: &Receive,
    schema: &SchemaRef,
    order: Option<&LexOrdering>,
    mut keys: Vec<KeyTest>,
) -> Batches {
    keys.retain(|test| query.amp.is_some() && test.size_bytes() <= MOST_TEST_BYTES);
    let (query, from, schema, order) = (query.clone(), from.clone(), schema.clone(), order.cloned());
    let rows = async move {
        let open = || combine(&query, lanes(&query, from.stage, from.site, &schema, &keys)?, &schema, order.as_ref());
        if !from.replayed {
            return open();
        }
        let recording = query.recording(from.stage);
        let (batches, _) = recording.get_or_try_init(|| async { record(&query, open()?).await }).await?;
        Ok(stream::iter(batches.clone().into_iter().map(Ok)).boxed())
    };
    rows.try_flatten_stream().boxed()
}

fn lanes(query: &Query, stage: StageId, site: Site, schema: &SchemaRef, keys: &[KeyTest]) -> Result<Vec<Batches>> {
    let writers = match site {
        Site::Pe => vec![None],
        Site::Amps => query.spec.peers.iter().map(Some).collect(),
    };
    let mut lanes = Vec::new();
    for writer in writers {
        let lane = Lane { query: query.spec.id, stage, from: writer.map(|peer| peer.amp), to: query.amp };
        let packets = match writer {
            Some(peer) if lane.from != lane.to => query.node.bynet.fetch(peer, lane, keys.to_vec())?,
            _ => query.node.read_lane(lane, keys.to_vec()),
        };
        let schema = schema.clone();
        lanes.push(packets.map(move |packet| with_schema(packet?.decode()?, &schema)).boxed());
    }
    Ok(lanes)
}

fn combine(query: &Query, lanes: Vec<Batches>, schema: &SchemaRef, order: Option<&LexOrdering>) -> Result<Batches> {
    let Some(order) = order else { return Ok(stream::select_all(lanes).boxed()) };
    let streams = lanes.into_iter().map(|lane| RecordBatchStreamAdapter::new(schema.clone(), lane.map_err(from_error)));
    let merged = StreamingMergeBuilder::new()
        .with_streams(streams.map(|stream| Box::pin(stream) as _).collect())
        .with_schema(schema.clone())
        .with_expressions(order)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_batch_size(BATCH_ROWS)
        .with_reservation(MemoryConsumer::new("merge").register(query.node.task_context.memory_pool()))
        .build();
    Ok(merged.map_err(to_error)?.map_err(to_error).boxed())
}

async fn record(query: &Query, mut rows: Batches) -> Result<crate::query::Recording> {
    let memory = MemoryConsumer::new("recursive query").register(query.node.task_context.memory_pool());
    let mut batches: Vec<RecordBatch> = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        memory.try_grow(crate::spool::size_bytes(&batch)).map_err(to_error)?;
        batches.push(batch);
    }
    Ok((batches, memory))
}
