//! Logs go to standard error. The nodes that one command runs share it, so each line names its node.

use std::fmt;
use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Our own notable events, and the warnings of libraries.
pub const DEFAULT_FILTER: &str = "warn,amphora=info";

pub fn init(node: &str, filter: &str) -> Result<()> {
    let filter = EnvFilter::try_new(filter).map_err(|cause| anyhow!("invalid log filter \"{filter}\": {cause}"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        // Reporting a closed standard error on standard error would panic.
        .log_internal_errors(false)
        .event_format(NodeFormat { node: node.to_owned(), rest: Format::default().with_target(false) })
        .init();
    Ok(())
}

struct NodeFormat {
    node: String,
    rest: Format,
}

impl<S, N> FormatEvent<S, N> for NodeFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        write!(writer, "{:<6} ", self.node)?;
        self.rest.format_event(context, writer, event)
    }
}
