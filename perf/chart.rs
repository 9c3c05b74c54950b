//! Draws the cold and hot rates beside their floors, as SVG.

use std::fmt::Write;

use crate::table::{Row, rounded};

const LABEL_WIDTH: f64 = 170.0;
const BAR_WIDTH: f64 = 440.0;
const ROW_HEIGHT: usize = 24;

pub fn draw(rows: &[Row]) -> String {
    let bars = |kind: &'static str| {
        let rates = rows.iter().filter(move |row| row.what.starts_with(kind));
        rates.filter_map(|row| Some((&row.what, row.ours, row.reference?.1)))
    };
    let bars: Vec<_> = bars("Cold start, ").chain(bars("Hot, ")).collect();
    let most = bars.iter().map(|(_, ours, floor)| ours.max(*floor)).fold(1.0, f64::max);
    let height = 48 + bars.len() * ROW_HEIGHT;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="13">
<rect width="760" height="{height}" fill="#fff"/>
<text x="{LABEL_WIDTH}" y="22">Keys a second: <tspan fill="#c62f22">redflect</tspan>, over the <tspan fill="#777">floor</tspan></text>
"##
    );
    for (index, (what, ours, floor)) in bars.into_iter().enumerate() {
        let (top, [our_width, floor_width]) =
            (36 + index * ROW_HEIGHT, [ours, floor].map(|rate| rate / most * BAR_WIDTH));
        let (line, end) = (top + 14, LABEL_WIDTH + 6.0 + our_width.max(floor_width));
        writeln!(
            svg,
            r##"<text x="{}" y="{line}" text-anchor="end">{what}</text>
<rect x="{LABEL_WIDTH}" y="{top}" width="{floor_width:.0}" height="19" fill="#ddd"/>
<rect x="{LABEL_WIDTH}" y="{}" width="{our_width:.0}" height="11" fill="#c62f22"/>
<text x="{end:.0}" y="{line}">{} ({:.2})</text>"##,
            LABEL_WIDTH - 8.0,
            top + 4,
            rounded(ours),
            ours / floor,
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
