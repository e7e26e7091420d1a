//! The PostgreSQL wire, by which both Amphora and PostgreSQL are driven.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use futures::SinkExt;
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

const CHUNK_BYTES: usize = 256 << 10;

pub type Rows = Vec<Vec<Option<String>>>;

pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// A query's rows, and the time until the last had arrived.
pub async fn query(client: &Client, sql: &str) -> Result<(Rows, Duration)> {
    let start = Instant::now();
    let messages = client.simple_query(sql).await?;
    let time = start.elapsed();
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect()),
        _ => None,
    });
    Ok((rows.collect(), time))
}

/// The only value of a query.
pub async fn number(client: &Client, sql: &str) -> Result<u64> {
    let (rows, _) = query(client, sql).await?;
    Ok(rows.into_iter().flatten().flatten().collect::<String>().parse()?)
}

/// Sends a file to COPY FROM STDIN, and gives the number of rows loaded.
pub async fn copy_in(client: &Client, sql: &str, path: &Path) -> Result<u64> {
    let mut file = File::open(path).await?;
    let mut sink = pin!(client.copy_in::<_, Bytes>(sql).await?);
    loop {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        if file.read_buf(&mut chunk).await? == 0 {
            return Ok(sink.as_mut().finish().await?);
        }
        sink.send(chunk.freeze()).await?;
    }
}
