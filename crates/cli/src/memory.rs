//! Sizes on the command line, and how much memory a node takes when it is not told.
//!
//! The defaults add up to 60% of the machine. The rest is for what no pool counts (rows in flight,
//! write buffers) and for the operating system's file cache.

use std::fs;
use std::path::Path;
use std::process::Command;

const QUERY_MEMORY_PERCENT: usize = 35;
const CACHE_MEMORY_PERCENT: usize = 25;
const MIN_QUERY_MEMORY_BYTES: usize = 1 << 20;
/// Taken for the machine's memory where the system does not say.
const ASSUMED_MEMORY_BYTES: usize = 4 << 30;

/// The default query memory of each node, when `amps` AMPs share this machine.
pub fn default_query_bytes(amps: usize) -> usize {
    (machine_bytes() / 100 * QUERY_MEMORY_PERCENT / amps).max(MIN_QUERY_MEMORY_BYTES)
}

/// The default cache of each of the `amps` AMPs that share this machine.
pub fn default_cache_bytes(amps: usize) -> usize {
    machine_bytes() / 100 * CACHE_MEMORY_PERCENT / amps
}

/// Reads a size such as `256MiB`, `1.5GB` or `4096`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let invalid = || "expected a size such as 256MiB or 1.5GiB".to_owned();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit_bytes: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(invalid()),
    };
    let bytes = number.parse::<f64>().map_err(|_| invalid())? * unit_bytes as f64;
    if bytes >= isize::MAX as f64 {
        return Err("the size is too large".to_owned());
    }
    Ok(bytes as usize)
}

pub fn parse_query_memory(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        ..MIN_QUERY_MEMORY_BYTES => Err("query memory must be at least 1MiB".to_owned()),
        bytes => Ok(bytes),
    }
}

/// The machine's memory, or the limit of this process's control group if that is less.
fn machine_bytes() -> usize {
    let physical = linux_physical_bytes().or_else(macos_physical_bytes).unwrap_or(ASSUMED_MEMORY_BYTES);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit_bytes(&groups, Path::new("/sys/fs/cgroup")).map_or(physical, |limit| limit.min(physical))
}

fn linux_physical_bytes() -> Option<usize> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let total = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
}

fn macos_physical_bytes() -> Option<usize> {
    let output = Command::new("sysctl").args(["-n", "hw.memsize"]).output().ok()?;
    str::from_utf8(&output.stdout).ok()?.trim().parse().ok()
}

/// The tightest limit on a group or on any group above it, in either version of cgroups.
///
/// A container sees its own group at the root of the mount, whatever path `groups` gives.
fn cgroup_limit_bytes(groups: &str, mount: &Path) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(|group| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<usize>().ok())
            .min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in [("0", 0), ("4096", 4096), ("256MiB", 256 << 20), ("1.5 gib", 3 << 29), ("2MB", 2_000_000)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MiB", "-1", "1.2.3M", "12 parsecs", "1e9", "99999999TiB", "é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert!(parse_query_memory("256").is_err());
        assert_eq!(parse_query_memory("1M"), Ok(1 << 20));
    }

    #[test]
    fn the_tightest_enclosing_cgroup_sets_the_limit() {
        let mount = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("slice/service/memory.max", "max\n");
        assert_eq!(cgroup_limit_bytes("0::/slice/service\n", mount.path()), None);
        write("slice/memory.max", "5000\n");
        assert_eq!(cgroup_limit_bytes("0::/slice/service\n", mount.path()), Some(5000));
        write("memory/memory.limit_in_bytes", "700\n");
        assert_eq!(cgroup_limit_bytes("5:cpu:/\n4:memory:/docker/abc\n", mount.path()), Some(700));
    }
}
