//! The command line. Every flag has an `AMPHORA_*` variable, and the flag wins.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use amphora_core::MAX_AMPS;
use amphora_tools::{FileFormat, LoadOptions};
use clap::builder::{BoolishValueParser, PossibleValuesParser, RangedI64ValueParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::memory::{parse_query_memory, parse_size};
use crate::network::{DEFAULT_GRPC_ADDRESS, parse_address};

pub const CLUSTER_SECRET_VARIABLE: &str = "AMPHORA_CLUSTER_SECRET";

/// An open, shared-nothing SQL warehouse.
#[derive(Parser)]
#[command(name = "amphora", version, after_help = "New here? Try `amphora demo`.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try a throwaway cluster with sample data.
    Demo(DemoArgs),
    /// Run a whole cluster on this machine, in the foreground.
    Start(StartArgs),
    /// Run the parsing engine, which takes clients, plans queries and decides commits.
    Pe(PeArgs),
    /// Run one AMP, which stores a share of the rows and computes on them.
    Amp(AmpArgs),
    /// Open a SQL shell, or run statements.
    Sql(SqlArgs),
    /// Load CSV, TSV or Parquet files into a table, all or nothing.
    Load(LoadArgs),
    /// Verify checksums, row placement and unique keys.
    Check(CheckArgs),
}

#[derive(Args)]
pub struct DemoArgs {
    /// How many AMPs to run [default: 4]
    #[arg(long, env = "AMPHORA_AMPS", value_name = "N", value_parser = amp_count())]
    pub amps: Option<u16>,
    #[command(flatten)]
    pub cluster: LocalClusterArgs,
}

#[derive(Args)]
pub struct StartArgs {
    /// Where the cluster keeps its data; made if missing
    #[arg(long, env = "AMPHORA_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// How many AMPs a new cluster gets; an existing one keeps its count [default: 4]
    #[arg(long, env = "AMPHORA_AMPS", value_name = "N", value_parser = amp_count())]
    pub amps: Option<u16>,
    #[command(flatten)]
    pub cluster: LocalClusterArgs,
}

/// What `start` and `demo` share.
#[derive(Args)]
pub struct LocalClusterArgs {
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args)]
pub struct PeArgs {
    /// Where the PE keeps the catalog and the commit log; made if missing
    #[arg(long, env = "AMPHORA_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// The address of an AMP; list them all, always in the same order [default: those of the last run]
    #[arg(long = "amp", env = "AMPHORA_AMP", value_name = "HOST:PORT", value_parser = parse_address)]
    #[arg(num_args = 1.., value_delimiter = ',')]
    pub amps: Vec<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub node: NodeArgs,
}

#[derive(Args)]
pub struct AmpArgs {
    /// Where the AMP keeps its rows; made if missing
    #[arg(long, env = "AMPHORA_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to listen for the PE and the other AMPs; port 0 takes a free one
    #[arg(long, env = "AMPHORA_LISTEN", value_name = "HOST:PORT", value_parser = parse_address)]
    pub listen: String,
    /// This process is the child of `start` that runs AMP N; see the `child` module.
    #[arg(long, hide = true, value_name = "N")]
    pub supervised: Option<u16>,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub cache: CacheArgs,
}

/// What every command that runs a PE takes.
#[derive(Args)]
pub struct EngineArgs {
    /// Where to listen for PostgreSQL clients; port 0 takes a free one [default: 127.0.0.1:5433]
    #[arg(long, env = "AMPHORA_PG_LISTEN", value_name = "HOST:PORT", value_parser = parse_address)]
    pub pg_listen: Option<String>,
    /// Where to listen for gRPC clients; port 0 takes a free one [default: 127.0.0.1:7025]
    #[arg(long, env = "AMPHORA_GRPC_LISTEN", value_name = "HOST:PORT", value_parser = parse_address)]
    pub grpc_listen: Option<String>,
    /// The password that clients must give; required off loopback
    #[arg(long, env = "AMPHORA_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// How many heavy statements run at once; the others queue
    #[arg(long, env = "AMPHORA_HEAVY_STATEMENTS", value_name = "N", default_value = "8")]
    pub heavy_statements: NonZeroUsize,
}

/// What every node takes.
#[derive(Args)]
pub struct NodeArgs {
    /// The secret that the cluster's nodes share; required off loopback
    #[arg(long, env = CLUSTER_SECRET_VARIABLE, value_name = "SECRET")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    cluster_secret: Option<String>,
    /// Each node's memory for sorts, joins and grouping, such as 256MiB [default: 35% of the machine's, shared
    /// among the AMPs that one command runs]
    #[arg(long, env = "AMPHORA_QUERY_MEMORY", value_name = "SIZE", value_parser = parse_query_memory)]
    pub query_memory: Option<usize>,
    /// What to log: a level such as debug, or a filter such as warn,amphora_txn=debug
    #[arg(long, env = "AMPHORA_LOG", value_name = "FILTER")]
    pub log: Option<String>,
}

#[derive(Args)]
pub struct CacheArgs {
    /// Each AMP's cache of decoded columns, such as 1GiB [default: 25% of the machine's memory, shared among the
    /// AMPs that one command runs]
    #[arg(long, env = "AMPHORA_CACHE_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    pub cache_memory: Option<usize>,
}

/// What every client command takes.
#[derive(Args)]
pub struct ServerArgs {
    /// The PE's gRPC address
    #[arg(long, env = "AMPHORA_SERVER", value_name = "HOST:PORT", value_parser = parse_address)]
    #[arg(default_value = DEFAULT_GRPC_ADDRESS)]
    pub server: String,
    /// The password; asked for on the terminal if the server wants one
    #[arg(long, env = "AMPHORA_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
}

#[derive(Args)]
pub struct SqlArgs {
    #[command(flatten)]
    pub server: ServerArgs,
    /// Run this SQL as one request, and exit; may be repeated
    #[arg(short, long = "command", env = "AMPHORA_COMMAND", value_name = "SQL")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub commands: Vec<String>,
    /// Run this script up to its first error, and exit; - is standard input; may be repeated
    #[arg(short, long = "file", env = "AMPHORA_FILE", value_name = "FILE", conflicts_with = "commands")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct LoadArgs {
    #[command(flatten)]
    pub server: ServerArgs,
    /// The table, written as in SQL
    pub table: String,
    /// The files to load; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The format of every file [default: by each file's extension; csv for a pipe]
    #[arg(long, env = "AMPHORA_FORMAT", value_parser = file_format())]
    format: Option<FileFormat>,
    /// The character between fields; \t is a tab [default: a comma for csv, a tab for tsv]
    #[arg(long, env = "AMPHORA_DELIMITER", value_name = "CHAR")]
    delimiter: Option<String>,
    /// The character that quotes a field [default: "]
    #[arg(long, env = "AMPHORA_QUOTE", value_name = "CHAR")]
    quote: Option<String>,
    /// The unquoted text that stands for NULL [default: an empty field]
    #[arg(long, env = "AMPHORA_NULL", value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// The files' character encoding, such as latin1 [default: utf8]
    #[arg(long, env = "AMPHORA_ENCODING", value_name = "NAME")]
    encoding: Option<String>,
    /// Skip the first line of each file [default: only if it names the table's columns]
    #[arg(long, env = "AMPHORA_HEADER", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", overrides_with = "no_header")]
    #[arg(hide_possible_values = true)]
    header: Option<bool>,
    /// Load the first line of each file as data, whatever it says
    #[arg(long)]
    no_header: bool,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub server: ServerArgs,
    /// The table, written as in SQL [default: every table]
    pub table: Option<String>,
}

impl EngineArgs {
    pub fn password(&self) -> Option<String> {
        unless_empty(&self.password)
    }
}

impl NodeArgs {
    pub fn cluster_secret(&self) -> Option<String> {
        unless_empty(&self.cluster_secret)
    }
}

impl ServerArgs {
    pub fn password(&self) -> Option<String> {
        unless_empty(&self.password)
    }
}

impl LoadArgs {
    pub fn options(&self) -> LoadOptions {
        LoadOptions {
            format: self.format,
            delimiter: self.delimiter.clone(),
            quote: self.quote.clone(),
            null: self.null.clone(),
            encoding: self.encoding.clone(),
            header: if self.no_header { Some(false) } else { self.header },
        }
    }
}

/// An empty secret is most often a variable that someone forgot to set, and protects nothing.
fn unless_empty(secret: &Option<String>) -> Option<String> {
    secret.clone().filter(|secret| !secret.is_empty())
}

fn amp_count() -> RangedI64ValueParser<u16> {
    RangedI64ValueParser::new().range(1..=i64::from(MAX_AMPS))
}

fn file_format() -> impl TypedValueParser<Value = FileFormat> {
    PossibleValuesParser::new(["csv", "tsv", "parquet"]).try_map(|name| name.parse::<FileFormat>())
}

/// Every variable that stands for a flag of some command.
pub fn flag_variables() -> Vec<OsString> {
    let cli = Cli::command();
    cli.get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter_map(|flag| flag.get_env())
        .map(OsString::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Command, clap::Error> {
        Cli::try_parse_from(line.split(' ')).map(|cli| cli.command)
    }

    #[test]
    fn every_visible_flag_has_a_variable_named_after_it() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for flag in cli.get_subcommands().flat_map(|command| command.get_arguments()) {
            // --no-header is AMPHORA_HEADER=false.
            let Some(name) = flag.get_long().filter(|&name| name != "no-header" && !flag.is_hide_set()) else {
                continue;
            };
            let expected = format!("AMPHORA_{}", name.to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env(), Some(expected.as_ref()));
        }
    }

    #[test]
    fn amps_are_listed_by_flags_blanks_or_commas() {
        let Ok(Command::Pe(args)) = parse("amphora pe --amp a:1 b:2 --amp c:3,d:4 --data-dir d") else { panic!() };
        assert_eq!(args.amps, ["a:1", "b:2", "c:3", "d:4"]);
    }

    #[test]
    fn the_last_header_flag_wins() {
        let header = |flags: &str| match parse(&format!("amphora load {flags}t f")) {
            Ok(Command::Load(args)) => args.options().header,
            _ => panic!("{flags} did not parse"),
        };
        assert_eq!(header(""), None);
        assert_eq!(header("--header "), Some(true));
        assert_eq!(header("--header --no-header "), Some(false));
        assert_eq!(header("--no-header --header "), Some(true));
    }

    #[test]
    fn a_cluster_needs_an_amp() {
        assert!(parse("amphora start --data-dir d --amps 1").is_ok());
        assert!(parse("amphora start --data-dir d --amps 0").is_err());
    }
}
