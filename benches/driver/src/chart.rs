//! A few rows as one SVG picture.

use std::path::Path;

use anyhow::{Context, Result};

use crate::report::Outcome;

const PANELS: [(&str, &str); 6] = [
    ("call/16b", "A call: a 16 B string and back"),
    ("call/policy", "A call: a policy over a request"),
    ("compute/mean", "Compute: the suite's geometric mean"),
    ("load/cold", "Source to first answer, nothing cached"),
    ("instance/another", "Another instance, and its first call"),
    ("actor/call-1kib", "A call to an actor"),
];
/// Each peer under the name that a stranger would know. Luau is shown with the interrupt that a time limit needs.
const PEERS: [(&str, &str); 4] =
    [("floor", "Rust on Wasmtime"), ("Extism", "Extism"), ("Luau", "Luau"), ("Erlang", "Erlang")];

const PANEL_WIDTH: usize = 430;
const PANEL_HEIGHT: usize = 124;
const MARGIN: usize = 20;
const LABEL_WIDTH: usize = 122;
const LONGEST_BAR: f64 = 220.0;
const LINE: usize = 21;

pub fn write(path: &Path, outcomes: &[Outcome]) -> Result<()> {
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, PANELS.len().div_ceil(2) * PANEL_HEIGHT + 2 * MARGIN);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>Hanki's times beside those of its peers</title>
<rect width="{width}" height="{height}" rx="8" fill="#fff"/>
"##
    );
    for (position, (name, title)) in PANELS.into_iter().enumerate() {
        let outcome =
            outcomes.iter().find(|outcome| outcome.name == name).with_context(|| format!("no row `{name}`"))?;
        svg += &panel(outcome, title, MARGIN + position % 2 * PANEL_WIDTH, MARGIN + position / 2 * PANEL_HEIGHT);
    }
    let note = format!("Shorter is better. Each panel has its own linear scale. {}.", crate::machine::describe());
    let note = note.replace('&', "&amp;").replace('<', "&lt;");
    svg += &format!(
        "<text x=\"{MARGIN}\" y=\"{}\" font-size=\"12\" fill=\"#59636e\">{note}</text>\n</svg>\n",
        height - 14
    );
    std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

fn panel(outcome: &Outcome, title: &str, left: usize, top: usize) -> String {
    let peer = |(label, shown)| Some((shown, outcome.peers.iter().find(|peer| peer.label == label)?.figure.median));
    let bars = Vec::from_iter([("Hanki", outcome.hanki.median)].into_iter().chain(PEERS.into_iter().filter_map(peer)));
    let longest = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    let mut svg =
        format!("<text x=\"{left}\" y=\"{}\" font-size=\"14\" font-weight=\"600\">{title}</text>\n", top + 12);
    for (position, (label, value)) in bars.into_iter().enumerate() {
        let (x, y, length) = (left + LABEL_WIDTH, top + 22 + position * LINE, (value / longest * LONGEST_BAR).max(1.0));
        let (colour, weight) = if position == 0 { ("#0969da", 600) } else { ("#afb8c1", 400) };
        let (baseline, end, figure) = (y + 12, x as f64 + length + 6.0, outcome.value_text(value));
        svg += &format!(
            r#"<g font-weight="{weight}"><text x="{left}" y="{baseline}">{label}</text><rect x="{x}" y="{y}" width="{length:.1}" height="15" fill="{colour}"/><text x="{end:.1}" y="{baseline}">{figure}</text></g>"#
        );
        svg.push('\n');
    }
    svg
}
