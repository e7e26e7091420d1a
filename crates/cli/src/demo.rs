//! `amphora demo`: a throwaway cluster with sample data, and then a shell or, without a terminal, a tour.

use std::io::{self, IsTerminal, Write};

use amphora_frontend::Listeners;
use amphora_tools::{Connection, Shell};
use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio::signal::unix::SignalKind;

use crate::args::{DemoArgs, EngineArgs};
use crate::cluster::LocalCluster;
use crate::network::{DEFAULT_GRPC_ADDRESS, DEFAULT_PG_ADDRESS, Guard, listen, listen_or_take_free_port};
use crate::pe::Endpoints;
use crate::{logging, signals};

const SAMPLE_DATA: &str = include_str!("demo/sample.sql");
/// Steps between blank lines, each of comments and one statement.
const TOUR: &str = include_str!("demo/tour.sql");
/// A log line would land in the middle of the prompt.
const LOG_FILTER: &str = "warn";

const SUGGESTIONS: &str = "\
The tables are customers, products and orders, and they go when you quit. Try:
  SELECT * FROM DBC.TableSizeV ORDER BY TableName, Vproc;
  EXPLAIN SELECT * FROM orders WHERE customer_id = 42;
  EXPLAIN SELECT region, sum(amount) FROM customers JOIN orders USING (customer_id) GROUP BY region;
";

pub async fn run(args: DemoArgs) -> Result<()> {
    let log_filter = args.cluster.node.log.as_deref().unwrap_or(LOG_FILTER);
    logging::init("pe", log_filter)?;
    let interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    // Each of these must still remove the directory. In the shell, Ctrl-C only cancels a statement.
    let stop = if interactive {
        signals::watch(&[SignalKind::terminate(), SignalKind::hangup()])?
    } else {
        signals::watch(&[SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt()])?
    };
    let interrupted_early = signals::next_interrupt()?;

    let dir = tempfile::Builder::new().prefix("amphora-demo-").tempdir().context("could not make a directory")?;
    let listeners = listen_anywhere(&args.cluster.engine)?;
    let mut cluster = LocalCluster::start(dir.path(), args.amps, &args.cluster, listeners, log_filter).await?;
    let endpoints = cluster.endpoints();
    let demo = async {
        let prepare = async {
            cluster.online().await?;
            load_sample_data(endpoints, args.cluster.engine.password()).await
        };
        let connection = tokio::select! {
            connection = prepare => connection?,
            () = interrupted_early => return Err(anyhow!("interrupted")),
        };
        // The shell blocks on the terminal, and this task has to keep watching the cluster.
        let runtime = Handle::current();
        let visit = tokio::task::spawn_blocking(move || runtime.block_on(visit(connection, endpoints, interactive)));
        tokio::select! {
            outcome = visit => outcome?,
            error = cluster.failed() => Err(error),
        }
    };
    let outcome = stop.run_until_cancelled(demo).await.unwrap_or_else(|| Err(anyhow!("interrupted")));
    cluster.stop().await;
    outcome
}

/// The default ports if they are free. A port that was asked for by name is never swapped for another.
fn listen_anywhere(args: &EngineArgs) -> Result<Listeners> {
    let guard = Guard::Password(args.password().is_some());
    let open = |given: &Option<String>, default| match given {
        Some(address) => listen(address, guard),
        None => listen_or_take_free_port(default, guard),
    };
    Ok(Listeners {
        pg: open(&args.pg_listen, DEFAULT_PG_ADDRESS)?,
        grpc: open(&args.grpc_listen, DEFAULT_GRPC_ADDRESS)?,
    })
}

async fn load_sample_data(endpoints: Endpoints, password: Option<String>) -> Result<Connection> {
    let mut connection = Connection::open(&endpoints.grpc.to_string(), password, "amphora demo").await?;
    connection.session().execute(SAMPLE_DATA, &[]).await.context("could not load the sample data")?;
    Ok(connection)
}

async fn visit(connection: Connection, endpoints: Endpoints, interactive: bool) -> Result<()> {
    let mut shell = Shell::new(connection);
    if interactive {
        endpoints.announce();
        writeln!(io::stdout(), "\n{SUGGESTIONS}")?;
        shell.set_timing(true);
        shell.cancel_on_ctrl_c()?;
        shell.interact().await?;
        shell.close();
        return Ok(());
    }
    for step in TOUR.trim_end().split("\n\n") {
        writeln!(io::stdout(), "{step}\n")?;
        shell.run(step).await?;
    }
    Ok(writeln!(io::stdout(), "That was the tour. Run `amphora demo` in a terminal to get a shell on this data.")?)
}
