//! The commands that talk to a running cluster.

use std::io::{self, IsTerminal};
use std::path::Path;

use amphora_tools::{Connection, Shell};
use anyhow::Result;

use crate::args::{CheckArgs, LoadArgs, ServerArgs, SqlArgs};

pub async fn sql(args: SqlArgs) -> Result<()> {
    let mut shell = Shell::new(connect(&args.server, "amphora sql").await?);
    shell.cancel_on_ctrl_c()?;
    for command in &args.commands {
        shell.run(command).await?;
    }
    for file in &args.files {
        shell.run_file(file).await?;
    }
    if args.commands.is_empty() && args.files.is_empty() {
        if io::stdin().is_terminal() { shell.interact().await } else { shell.run_file(Path::new("-")).await }?;
    }
    shell.close();
    Ok(())
}

pub async fn load(args: LoadArgs) -> Result<()> {
    let mut connection = connect(&args.server, "amphora load").await?;
    amphora_tools::load(&mut connection, &args.table, &args.files, &args.options()).await
}

pub async fn check(args: CheckArgs) -> Result<()> {
    amphora_tools::check(&mut connect(&args.server, "amphora check").await?, args.table.as_deref()).await
}

async fn connect(args: &ServerArgs, application: &str) -> Result<Connection> {
    Connection::open(&args.server, args.password(), application).await
}
