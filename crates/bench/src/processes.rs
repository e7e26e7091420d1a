//! What Linux says of running processes.

use std::fs;

fn status(process: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// In the order of their ids.
pub fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    processes.filter(|&process| status(process, "PPid") == Some(parent.to_string())).collect()
}

/// False once its last thread has ended, whether or not it has been reaped.
pub fn is_running(process: u32) -> bool {
    status(process, "State").is_some_and(|state| !state.starts_with('Z'))
        || status(process, "Threads").is_some_and(|threads| threads != "1")
}

/// The most memory that the process has had resident. None once it has ended.
pub fn peak_bytes(process: u32) -> Option<u64> {
    Some(status(process, "VmHWM")?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// How much the process has read from files and pipes, whether or not the kernel had it cached.
pub fn bytes_read(process: u32) -> Option<u64> {
    let counts = fs::read_to_string(format!("/proc/{process}/io")).ok()?;
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
}

/// The argument that follows `flag` on the process's command line.
pub fn argument(process: u32, flag: &str) -> Option<String> {
    let line = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
    line.split('\0').skip_while(|argument| *argument != flag).nth(1).map(str::to_owned)
}
