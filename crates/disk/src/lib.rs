//! A node's data directory: its identity, its files and its key-value store.
//!
//! Everything goes through a [`Disk`], which is either a real directory or a [`SimDisk`] in memory
//! that crashes and fails on demand. Code that starts no threads of its own, and blocks only inside
//! [`Disk::unblock`], runs on a simulated disk in the same order every time.
//!
//! The identity file and the key-value store carry their own checksums. Plain files hold exactly
//! the bytes given, so that other tools can read them; whoever writes one keeps its checksums.

mod directory;
mod files;
mod fjall_engine;
mod fjall_store;
mod fjall_verify;
mod kv;
mod real;
mod sim;
#[cfg(test)]
mod tests;

pub use directory::{DataDir, FORMAT_VERSION, IDENTITY_FILE, Role};
pub use files::{Disk, FileReader, FileWriter};
pub use kv::{Batch, Durability, Entries, Kv, KvSnapshot, Pending};
pub use sim::{Fault, SimDisk};
