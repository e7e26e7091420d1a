//! `amphora amp`.

use std::io::{self, Write};

use amphora_amp::AmpOptions;
use anyhow::Result;

use crate::args::AmpArgs;
use crate::network::{Guard, listen};
use crate::{child, logging, memory, signals};

pub async fn run(args: AmpArgs) -> Result<()> {
    let node = args.supervised.map_or("amp".to_owned(), |amp| format!("amp-{amp}"));
    logging::init(&node, args.node.log.as_deref().unwrap_or(logging::DEFAULT_FILTER))?;
    let stop = signals::stop_requested()?;
    let secret = args.node.cluster_secret();
    let listener = if args.supervised.is_some() {
        child::attach_to_parent(stop.clone())?
    } else {
        let listener = listen(&args.listen, Guard::ClusterSecret(secret.is_some()))?;
        // A node does not need anyone to read its output.
        let _ = writeln!(io::stdout(), "listening on {}", listener.local_addr()?);
        listener
    };
    let options = AmpOptions {
        data_dir: args.data_dir,
        secret,
        query_memory_bytes: args.node.query_memory.unwrap_or_else(|| memory::default_query_bytes(1)),
        cache_bytes: args.cache.cache_memory.unwrap_or_else(|| memory::default_cache_bytes(1)),
    };
    Ok(amphora_amp::serve(options, listener, stop).await?)
}
