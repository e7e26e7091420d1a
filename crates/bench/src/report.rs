//! Markdown tables, on standard output. Progress goes to standard error.

use std::time::Duration;

/// The first column is a label, and the others are figures.
pub fn heading(caption: &str, columns: &[&str]) {
    println!("\n{caption}\n");
    row(columns);
    println!("|---|{}", "---:|".repeat(columns.len() - 1));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// A row with two times, and the first as a multiple of the second.
pub fn times(label: &str, measured: Duration, peer: Duration) {
    row(&[label, &milliseconds(measured), &milliseconds(peer), &ratio(measured.div_duration_f64(peer))]);
}

/// The same for two sizes.
pub fn sizes(label: &str, measured_bytes: u64, peer_bytes: u64) {
    row(&[
        label,
        &mebibytes(measured_bytes),
        &mebibytes(peer_bytes),
        &ratio(measured_bytes as f64 / peer_bytes as f64),
    ]);
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub fn milliseconds(time: Duration) -> String {
    let places = if time < Duration::from_millis(10) { 2 } else { 1 };
    format!("{:.places$} ms", time.as_secs_f64() * 1000.0)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn ratio(ratio: f64) -> String {
    format!("{ratio:.2}×")
}
