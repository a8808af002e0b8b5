//! The results as text, as JSON and as the tables of `docs/performance.md`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::race::Figure;
use crate::rows::Target;

pub struct Outcome {
    pub name: String,
    pub about: String,
    pub is_memory: bool,
    pub hanki: Figure,
    pub peers: Vec<Comparison>,
}

pub struct Comparison {
    pub label: &'static str,
    pub figure: Figure,
    pub target: Option<Target>,
}

impl Target {
    fn is_met(self, ratio: f64) -> bool {
        match self {
            Target::AtMost(most) => ratio <= most,
            Target::Faster(least) => 1.0 / ratio >= least,
        }
    }

    fn text(self) -> String {
        match self {
            Target::AtMost(most) => format!("at most {most}×"),
            Target::Faster(least) => format!("at least {least}× as fast"),
        }
    }
}

impl Outcome {
    fn ratio(&self, peer: &Comparison) -> f64 {
        self.hanki.median / peer.figure.median
    }

    fn met(&self, peer: &Comparison) -> Option<bool> {
        peer.target.map(|target| target.is_met(self.ratio(peer)))
    }

    /// The unit that suits a value, and how many of it make a second or a byte.
    fn unit(&self, value: f64) -> (&'static str, f64) {
        match value {
            ..1e6 if self.is_memory => ("KiB", 1.0 / 1024.0),
            _ if self.is_memory => ("MiB", 1.0 / f64::from(1 << 20)),
            ..1e-6 => ("ns", 1e9),
            ..1e-3 => ("µs", 1e6),
            ..1.0 => ("ms", 1e3),
            _ => ("s", 1.0),
        }
    }

    pub fn value_text(&self, value: f64) -> String {
        let (unit, scale) = self.unit(value);
        format!("{} {unit}", three_digits(value * scale))
    }

    fn figure_text(&self, figure: Figure) -> String {
        format!("{} ±{:.0}%", self.value_text(figure.median), figure.spread * 100.0)
    }

    /// For each peer: Hanki's figure, the peer, its figure, the ratio and the target.
    fn lines(&self) -> Vec<[String; 5]> {
        let mut lines = vec![<[String; 5]>::default(); self.peers.len().max(1)];
        for (line, peer) in lines.iter_mut().zip(&self.peers) {
            let ratio = match (self.ratio(peer), peer.target) {
                (ratio, Some(Target::AtMost(_))) => format!("{}×", three_digits(ratio)),
                (ratio @ 1.0.., _) => format!("{}× as slow", three_digits(ratio)),
                (ratio, _) => format!("{}× as fast", three_digits(1.0 / ratio)),
            };
            let verdict = if self.met(peer) == Some(true) { "met" } else { "MISSED" };
            let target = peer.target.map(|target| format!("{}: {verdict}", target.text())).unwrap_or_default();
            *line = [String::new(), peer.label.into(), self.figure_text(peer.figure), ratio, target];
        }
        lines[0][0] = self.figure_text(self.hanki);
        lines
    }

    pub fn print(&self) {
        let mut name = self.name.as_str();
        for line in self.lines() {
            print_line(std::mem::take(&mut name), line.each_ref().map(String::as_str));
        }
    }

    fn records(&self) -> impl Iterator<Item = Value> {
        let (unit, scale) = self.unit(self.hanki.median);
        let peers = self.peers.iter().map(Some).chain(self.peers.is_empty().then_some(None));
        peers.map(move |peer| {
            json!({
                "name": self.name,
                "hanki": self.hanki.median * scale,
                "hanki_spread": self.hanki.spread,
                "peer": peer.map(|peer| peer.label),
                "peer_value": peer.map(|peer| peer.figure.median * scale),
                "peer_spread": peer.map(|peer| peer.figure.spread),
                "unit": unit,
                "target": peer.and_then(|peer| peer.target).map(Target::text),
                "met": peer.and_then(|peer| self.met(peer)),
            })
        })
    }
}

const HEADINGS: [&str; 5] = ["Hanki", "Peer", "Peer's", "Hanki to peer", "Target"];

pub fn print_headings() {
    print_line("Row", HEADINGS);
}

fn print_line(name: &str, [hanki, peer, figure, ratio, target]: [&str; 5]) {
    println!("{}", format!("{name:<21}{hanki:>14}  {peer:<22}{figure:>14}  {ratio:<15}{target}").trim_end());
}

fn three_digits(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

pub fn tally(outcomes: &[Outcome]) -> String {
    let verdicts: Vec<bool> =
        outcomes.iter().flat_map(|outcome| outcome.peers.iter().filter_map(|peer| outcome.met(peer))).collect();
    format!("{} of {} targets are met.", verdicts.iter().filter(|met| **met).count(), verdicts.len())
}

pub fn write_json(path: &Path, outcomes: &[Outcome]) -> Result<()> {
    let records: Value = outcomes.iter().flat_map(Outcome::records).collect();
    std::fs::create_dir_all(path.parent().context("a file has a directory")?)?;
    std::fs::write(path, format!("{records:#}\n")).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces what lies between `<!-- GROUP -->` and the next `<!-- end -->`, for each group of rows.
pub fn write_page(path: &Path, outcomes: &[Outcome], rounds: usize) -> Result<()> {
    let mut page = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut replace = |group: &str, text: &str| {
        let marker = format!("<!-- {group} -->\n");
        let start = page.find(&marker).map(|at| at + marker.len());
        let place = start.and_then(|start| Some(start..start + page[start..].find("<!-- end -->")?));
        page.replace_range(place.with_context(|| format!("{} has no place for `{group}`", path.display()))?, text);
        anyhow::Ok(())
    };
    let machine = crate::machine::describe();
    replace("run", &format!("Measured by `just bench --docs --rounds {rounds}` on {machine}. {}\n", tally(outcomes)))?;
    let group = |outcome: &Outcome| outcome.name.split('/').next().unwrap_or_default().to_owned();
    for outcomes in outcomes.chunk_by(|a, b| group(a) == group(b)) {
        let mut table = format!("\n| Row | {} |\n|---|--:|---|--:|---|---|\n", HEADINGS.join(" | "));
        for outcome in outcomes {
            let mut title = format!("`{}`: {}", outcome.name, outcome.about);
            for line in outcome.lines() {
                table += &format!("| {} | {} |\n", std::mem::take(&mut title), line.join(" | "));
            }
        }
        replace(&group(&outcomes[0]), &(table + "\n"))?;
    }
    std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
}
