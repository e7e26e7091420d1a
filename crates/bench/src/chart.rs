//! Draws each query's two times as a pair of bars, in SVG.

use std::fmt::{Error, Write};

use crate::tpch::Timing;

const SERIES: [(&str, &str); 2] = [("Amphora", "#c4562b"), ("DuckDB", "#6b7c8c")];
const LEFT: f64 = 56.0;
const TOP: f64 = 44.0;
const HEIGHT: f64 = 220.0;
const PAIR_WIDTH: f64 = 32.0;
const BAR_WIDTH: f64 = 12.0;
const GRID_LINES: u8 = 4;

pub fn draw(timings: &[Timing]) -> Result<String, Error> {
    let bars = |timing: &Timing| [timing.ours, timing.theirs].map(|time| time.as_secs_f64() * 1000.0);
    let step = (timings.iter().flat_map(bars).fold(1.0, f64::max) / f64::from(GRID_LINES) / 10.0).ceil() * 10.0;
    let y = |milliseconds: f64| TOP + HEIGHT * (1.0 - milliseconds / (step * f64::from(GRID_LINES)));
    let (right, bottom) = (LEFT + PAIR_WIDTH * timings.len() as f64, TOP + HEIGHT);

    let mut svg = String::new();
    let size = format!(r#"width="{}" height="{}""#, right + 12.0, bottom + 28.0);
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">"#)?;
    writeln!(svg, r#"<rect {size} fill="white"/>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="22">TPC-H at scale factor 1, by query. Shorter is faster.</text>"#)?;
    for ((name, colour), x) in SERIES.iter().zip([right - 170.0, right - 80.0]) {
        writeln!(svg, r#"<rect x="{x}" y="11" width="12" height="12" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="22">{name}</text>"#, x + 18.0)?;
    }
    for time in (0..=GRID_LINES).map(|line| f64::from(line) * step) {
        writeln!(svg, r#"<path d="M{LEFT} {:.1}H{right}" stroke="gainsboro"/>"#, y(time))?;
        writeln!(svg, r#"<text x="{}" y="{:.1}" text-anchor="end">{time} ms</text>"#, LEFT - 6.0, y(time) + 4.0)?;
    }
    for (timing, position) in timings.iter().zip(0_u8..) {
        let middle = LEFT + PAIR_WIDTH * (f64::from(position) + 0.5);
        for ((time, (_, colour)), x) in bars(timing).into_iter().zip(SERIES).zip([middle - BAR_WIDTH, middle]) {
            let place = format!(r#"x="{x}" y="{:.1}" height="{:.1}""#, y(time), bottom - y(time));
            writeln!(svg, r#"<rect {place} width="{BAR_WIDTH}" fill="{colour}"/>"#)?;
        }
        writeln!(svg, r#"<text x="{middle}" y="{}" text-anchor="middle">{}</text>"#, bottom + 16.0, timing.query)?;
    }
    Ok(svg + "</svg>\n")
}
