//! A throwaway PostgreSQL server, as durable as Amphora and given room for a bulk load.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::wire;

const SETTINGS: [&str; 5] =
    ["fsync=on", "shared_buffers=4GB", "max_wal_size=8GB", "listen_addresses=127.0.0.1", "unix_socket_directories="];
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const LOG_FILE: &str = "log";

pub struct Postgres {
    pub url: String,
    server: Child,
    installation: Installation,
}

struct Installation {
    programs: PathBuf,
    home: TempDir,
    user: Option<u32>,
}

impl Installation {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.home).env_clear().env("PGDATA", "data");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }
}

impl Postgres {
    pub fn program(&self, name: &str) -> PathBuf {
        self.installation.programs.join(name)
    }

    pub fn start(programs: Option<PathBuf>, folder: &Path) -> Result<Self> {
        let programs = match programs {
            Some(programs) => programs.canonicalize()?,
            None => output(Command::new("pg_config").arg("--bindir")).context("give --postgres-bin")?.trim().into(),
        };
        let home = tempfile::tempdir_in(folder)?;
        let user = (home.path().metadata()?.uid() == 0).then_some(NOBODY);
        chown(&home, user, user)?;
        let password = format!("{:016x}", RandomState::new().hash_one(home.path()));
        fs::write(home.path().join("password"), &password)?;

        let installation = Installation { programs, home, user };
        let flags = ["--username=bench", "--pwfile=password", "--auth=scram-sha-256", "--locale=C", "--encoding=UTF8"];
        output(installation.command("initdb").args(flags))?;
        fs::remove_file(installation.home.path().join("password"))?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = installation.command("postgres");
        command.args(["-p", &port.to_string()]).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.stderr(File::create(installation.home.path().join(LOG_FILE))?);
        let url = format!("postgresql://bench:{password}@127.0.0.1:{port}/postgres");
        Ok(Self { url, server: command.spawn()?, installation })
    }

    /// Waits for the server to accept a session.
    pub async fn connect(&mut self) -> Result<Client> {
        let mut attempts = 0..600;
        loop {
            match wire::connect(&self.url).await {
                Err(_) if attempts.next().is_some() && self.server.try_wait()?.is_none() => {}
                outcome => {
                    let log = fs::read_to_string(self.installation.home.path().join(LOG_FILE))?;
                    return outcome.with_context(|| format!("PostgreSQL did not start:\n{log}"));
                }
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if output(self.installation.command("pg_ctl").args(["stop", "--mode=immediate"])).is_err() {
            let _ = self.server.kill();
        }
        let _ = self.server.wait();
    }
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("could not run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
