//! Says whose directory this is, and in which format.
//!
//! The identity file is one line of JSON and one line with its CRC-32. Every format keeps that shape
//! and the `format` field, so that an older release can tell a newer directory from a damaged one.

use std::fmt;

use amphora_core::commit::Membership;
use amphora_core::{AmpId, ClusterId, Code, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files::damaged;
use crate::{Disk, Kv};

/// Raised whenever anything stored changes its meaning.
pub const FORMAT_VERSION: u32 = 1;
pub const IDENTITY_FILE: &str = "IDENTITY";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Pe,
    Amp,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pe => "a PE",
            Self::Amp => "an AMP",
        })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Identity {
    format: u32,
    role: Role,
    cluster: Option<ClusterId>,
    amp: Option<AmpId>,
}

/// A directory that is known to be ours, of this role and of this format.
pub struct DataDir {
    disk: Disk,
    identity: Mutex<Identity>,
}

impl DataDir {
    /// Sets up an empty directory, or checks a used one.
    pub fn open(disk: Disk, role: Role) -> Result<Self> {
        let refuse = |reason: String| {
            Error::new(Code::BadDirectory, format!("data directory \"{}\" {reason}", disk.path_of("").display()))
        };
        let names = disk.list("")?;
        let identity = if names.iter().any(|name| name == IDENTITY_FILE) {
            let path = disk.path_of(IDENTITY_FILE);
            let contents = disk.open(IDENTITY_FILE)?.read_all()?;
            let line = contents.split(|byte| *byte == b'\n').next().unwrap_or_default();
            if contents != seal(line) {
                return Err(damaged(&path, "Its checksum does not match."));
            }
            let unreadable = |cause: serde_json::Error| damaged(&path, format!("It cannot be read: {cause}."));
            let fields: serde_json::Value = serde_json::from_slice(line).map_err(unreadable)?;
            if fields["format"] != FORMAT_VERSION {
                let found = &fields["format"];
                return Err(refuse(format!("has format version {found}, but this release reads {FORMAT_VERSION}"))
                    .with_hint("Use the release that wrote it, or a newer one."));
            }
            // A process that was killed may have left the file's name unsynced.
            disk.sync_dir("")?;
            serde_json::from_value(fields).map_err(unreadable)?
        } else if names.iter().all(|name| name == "lost+found" || name.starts_with(IDENTITY_FILE)) {
            let identity = Identity { format: FORMAT_VERSION, role, cluster: None, amp: None };
            store(&disk, identity)?;
            identity
        } else {
            return Err(refuse(format!("is not empty, and has no {IDENTITY_FILE} file"))
                .with_hint("Give a new or empty directory, or one that this node has run on."));
        };
        if identity.role != role {
            return Err(refuse(format!("belongs to {}, not {role}", identity.role)));
        }
        Ok(Self { disk, identity: Mutex::new(identity) })
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Opens the directory's one key-value store, which lives in the folder `kv`. All that it holds is
    /// durable by the time this returns.
    pub fn open_kv(&self) -> Result<Kv> {
        self.disk.0.clone().open_kv()
    }

    /// None while the directory is blank.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.identity.lock().cluster
    }

    /// None while the directory is blank, and for a PE.
    pub fn membership(&self) -> Option<Membership> {
        let identity = self.identity.lock();
        Some(Membership { cluster: identity.cluster?, amp: identity.amp? })
    }

    /// Durably binds a blank directory to a cluster; `amp` is None for the PE. Repeating it is harmless.
    pub fn adopt(&self, cluster: ClusterId, amp: Option<AmpId>) -> Result<()> {
        let mut identity = self.identity.lock();
        if identity.cluster.is_none() {
            let adopted = Identity { cluster: Some(cluster), amp, ..*identity };
            store(&self.disk, adopted)?;
            *identity = adopted;
        }
        if (identity.cluster, identity.amp) != (Some(cluster), amp) {
            let message = format!("data directory \"{}\" belongs to another node", self.disk.path_of("").display());
            return Err(Error::new(Code::BadDirectory, message));
        }
        Ok(())
    }
}

fn store(disk: &Disk, identity: Identity) -> Result<()> {
    disk.replace(IDENTITY_FILE, &seal(&serde_json::to_vec(&identity).map_err(Error::internal)?))
}

pub(crate) fn seal(line: &[u8]) -> Vec<u8> {
    [line, format!("\n{:08x}\n", crc32fast::hash(line)).as_bytes()].concat()
}
