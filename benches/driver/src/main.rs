//! `just bench`: builds Hanki and its peers, races them row by row, and reports.

mod chart;
mod contestant;
mod machine;
mod race;
mod report;
mod rows;

use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use harness::Job;

use contestant::Contestant;
use race::Figure;
use report::{Comparison, Outcome};
use rows::{Measure, Row};

/// Measures Hanki beside its peers, prints the table and writes target/bench.json.
#[derive(Parser)]
#[command(bin_name = "just bench")]
struct Options {
    /// A group (`compute`) or a row (`compute/sieve`, or `sieve`); all by default
    names: Vec<String>,
    /// The peers to build and measure, with commas between; all by default
    #[arg(long, value_delimiter = ',', value_name = "PEERS")]
    with: Vec<Contestant>,
    /// How many samples each contestant gives for a row
    #[arg(long, default_value = "9")]
    rounds: NonZeroUsize,
    /// Also rewrite the tables of docs/performance.md, and its chart
    #[arg(long, conflicts_with_all = ["names", "with"])]
    docs: bool,
    /// List the rows, and measure nothing
    #[arg(long)]
    list: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rows = chosen_rows(&options)?;
    if options.list {
        rows.iter().for_each(|row| println!("{:<22}{}", row.name, row.about));
        return Ok(());
    }
    let peers = rows.iter().flat_map(|row| &row.peers).map(|peer| peer.contestant);
    contestant::build(&peers.chain([Contestant::Hanki]).collect::<Vec<_>>())?;

    report::print_headings();
    let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
    for row in &rows {
        match race::run(row, options.rounds.get()) {
            Ok(figures) => outcomes.push(outcome(row, &figures)),
            Err(error) => {
                eprintln!("{}: {error:#}", row.name);
                failed.push(row.name.as_str());
                continue;
            }
        }
        outcomes.last().inspect(|outcome| outcome.print());
        if matches!(row.job, Job::Compute(_)) {
            outcomes.extend(suite_mean(&outcomes).inspect(Outcome::print));
        }
    }
    println!("{}", report::tally(&outcomes));

    let root = harness::benches_directory().join("..");
    report::write_json(&root.join("target/bench.json"), &outcomes)?;
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    if options.docs {
        report::write_page(&root.join("docs/performance.md"), &outcomes, options.rounds.get())?;
        chart::write(&root.join("docs/performance.svg"), &outcomes)?;
    }
    Ok(())
}

fn chosen_rows(options: &Options) -> Result<Vec<Row>> {
    let mut rows = rows::all();
    if let Some(name) = options.names.iter().find(|name| !rows.iter().any(|row| row.is_named(name))) {
        bail!("no row or group is named `{name}`; `just bench --list` shows them");
    }
    rows.retain(|row| options.names.is_empty() || options.names.iter().any(|name| row.is_named(name)));
    let wanted = |peer| options.with.is_empty() || peer == Contestant::Hanki || options.with.contains(&peer);
    rows.iter_mut().for_each(|row| row.peers.retain(|peer| wanted(peer.contestant)));
    Ok(rows)
}

fn outcome(row: &Row, figures: &[Figure]) -> Outcome {
    let peers = row.peers.iter().zip(&figures[1..]);
    Outcome {
        name: row.name.clone(),
        about: row.about.clone(),
        is_memory: matches!(row.measure, Measure::PeakMemory | Measure::MemoryOfEach(_)),
        hanki: figures[0],
        peers: peers.map(|(peer, &figure)| Comparison { label: peer.label, figure, target: peer.target }).collect(),
    }
}

/// The geometric mean of the compute suite, once all of it has been measured.
fn suite_mean(outcomes: &[Outcome]) -> Option<Outcome> {
    let suite: Vec<_> = outcomes.iter().filter(|outcome| outcome.name.starts_with("compute/")).collect();
    let peer_mean = |(contestant, target): (Contestant, _)| {
        let label = contestant.label();
        let figures = suite.iter().map(|outcome| Some(outcome.peers.iter().find(|peer| peer.label == label)?.figure));
        Some(Comparison { label, figure: Figure::geometric_mean(&figures.collect::<Option<Vec<_>>>()?), target })
    };
    (suite.len() == harness::inputs::SUITE.len()).then(|| Outcome {
        name: "compute/mean".into(),
        about: "the geometric mean".into(),
        is_memory: false,
        hanki: Figure::geometric_mean(&suite.iter().map(|outcome| outcome.hanki).collect::<Vec<_>>()),
        peers: rows::MEAN_TARGETS.into_iter().filter_map(peer_mean).collect(),
    })
}
