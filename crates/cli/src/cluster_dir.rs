//! The directory of a local cluster: `pe/`, one `amp-N/` for each AMP, and a file that says how many those are.
//!
//! The count is written down, not counted, so that a lost AMP directory shows as lost and not as a smaller cluster.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use amphora_core::MAX_AMPS;
use amphora_disk::IDENTITY_FILE;
use anyhow::{Context, Result, bail, ensure};

const DEFAULT_AMPS: u16 = 4;
const COUNT_FILE: &str = "amps";

pub struct ClusterDir {
    root: PathBuf,
    amps: u16,
    recorded: bool,
}

impl ClusterDir {
    /// Settles the number of AMPs, from the directory and from what was asked for. Writes nothing.
    pub fn inspect(root: &Path, asked: Option<u16>) -> Result<Self> {
        // A new cluster in there would look like the old one with its tables gone.
        ensure!(
            !root.join(IDENTITY_FILE).exists(),
            "\"{}\" is the directory of one node, not of a cluster; run it with `amphora pe` or `amphora amp`",
            root.display()
        );
        let recorded = read_count(&root.join(COUNT_FILE))?;
        if let (Some(recorded), Some(asked)) = (recorded, asked)
            && recorded != asked
        {
            bail!(
                "cannot start with --amps {asked}: the cluster in \"{}\" was made with --amps {recorded}; \
                 leave --amps out, or give another --data-dir",
                root.display()
            );
        }
        Ok(Self {
            root: root.to_owned(),
            amps: recorded.or(asked).unwrap_or(DEFAULT_AMPS),
            recorded: recorded.is_some(),
        })
    }

    pub fn amps(&self) -> u16 {
        self.amps
    }

    pub fn pe(&self) -> PathBuf {
        self.root.join("pe")
    }

    pub fn amp(&self, amp: u16) -> PathBuf {
        self.root.join(format!("amp-{amp}"))
    }

    /// Makes the count durable. Call it with the PE's directory locked, and before any AMP runs.
    pub fn record(&self) -> Result<()> {
        if self.recorded {
            return Ok(());
        }
        let path = self.root.join(COUNT_FILE);
        let write = || {
            let draft = path.with_extension("new");
            let mut file = fs::File::create(&draft)?;
            writeln!(file, "{}", self.amps)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            fs::File::open(&self.root)?.sync_all()
        };
        write().with_context(|| format!("could not write \"{}\"", path.display()))
    }
}

fn read_count(path: &Path) -> Result<Option<u16>> {
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("could not read \"{}\"", path.display()))?,
    };
    match str::from_utf8(&bytes).ok().and_then(|text| text.trim().parse::<u16>().ok()) {
        Some(count) if (1..=MAX_AMPS).contains(&count) => Ok(Some(count)),
        _ => bail!("\"{}\" is damaged: it should hold the number of AMPs", path.display()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_keeps_the_count_that_was_recorded() {
        let root = tempfile::tempdir().unwrap();
        let amps = |asked| ClusterDir::inspect(root.path(), asked).map(|dir| dir.amps()).map_err(|e| e.to_string());
        assert_eq!(amps(None), Ok(4));
        ClusterDir::inspect(root.path(), Some(3)).unwrap().record().unwrap();
        assert_eq!(amps(None), Ok(3));
        assert_eq!(amps(Some(3)), Ok(3));
        assert!(amps(Some(4)).unwrap_err().contains("was made with --amps 3"));

        fs::write(root.path().join(COUNT_FILE), b"\xb3\n").unwrap();
        assert!(amps(None).unwrap_err().contains("is damaged"));
    }
}
