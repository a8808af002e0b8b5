//! The long runs.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use hanki_generator::extremes;
use hanki_generator::mutate::{self, Answer};
use hanki_generator::{Campaign, Engine, PROGRAMS_IN_A_MODULE};

const MUTANTS_OF_A_PROGRAM: usize = 100;

/// Compares generated programs, compiled with every optimisation and with only some, with a reference evaluator.
#[derive(Parser)]
struct Options {
    /// How many programs to try.
    #[arg(default_value_t = 100_000)]
    count: usize,
    /// The seed of the first module. Each module after it takes the next.
    #[arg(default_value_t = 1)]
    seed: u64,
    /// Use the usual register allocator, and stop a call that never ends. Slower.
    #[arg(long)]
    careful: bool,
    /// Run on Winch, which is a host's first tier.
    #[arg(long, conflicts_with = "careful")]
    first_tier: bool,
    /// Print the source, and run nothing.
    #[arg(long)]
    print: bool,
    /// Damage each program, and check only that the compiler answers properly.
    #[arg(long)]
    mutate: bool,
    /// Time the compiler on each extreme source whose name holds this text, at sizes of COUNT/100, COUNT/10 and COUNT.
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    extremes: Option<String>,
}

impl Options {
    /// Seeds, each with its share of `count`.
    fn batches(&self, size: usize) -> impl Iterator<Item = (u64, usize)> {
        (self.seed..).zip((0..self.count).step_by(size).map(move |done| size.min(self.count - done)))
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.print {
        options
            .batches(PROGRAMS_IN_A_MODULE)
            .for_each(|(seed, count)| println!("{}", hanki_generator::source(seed, count)));
        return ExitCode::SUCCESS;
    }
    let started = Instant::now();
    let passed = match &options.extremes {
        Some(name) => time_extremes(name, options.count),
        None if options.mutate => mutation(&options),
        None => differential(&options),
    };
    println!("{:.1?}", started.elapsed());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn differential(options: &Options) -> bool {
    let mut campaign = match options {
        Options { first_tier: true, .. } => Campaign::on_first_tier(),
        Options { careful: true, .. } => Campaign::new(Engine::careful()),
        _ => Campaign::new(Engine::quick()),
    };
    for (seed, count) in options.batches(PROGRAMS_IN_A_MODULE) {
        // The last of these names the seed, should a miscompiled loop never end.
        eprint!("{} agree, {} do not; at seed {seed}\r", campaign.agreed, campaign.disagreed);
        campaign.run(seed, count, |report| println!("\n{report}"));
    }
    println!("\n{campaign}");
    campaign.disagreed == 0
}

fn mutation(options: &Options) -> bool {
    let (mut compiled, mut refused, mut failures) = (0, 0, BTreeSet::new());
    for (seed, count) in options.batches(MUTANTS_OF_A_PROGRAM) {
        eprint!("at seed {seed}\r");
        for source in mutate::mutants(seed).take(count) {
            match mutate::answer(&source) {
                Ok(Answer::Compiled) => compiled += 1,
                Ok(Answer::Refused(_)) => refused += 1,
                Err(why) if failures.insert(why.lines().take(1).collect::<String>().replace(char::is_numeric, "")) => {
                    println!("\nseed {seed}: {why}\n\n{}", mutate::shrink(&source));
                }
                Err(_) => {}
            }
        }
    }
    println!("\n{compiled} compiled, {refused} refused, {} mishandled", options.count - compiled - refused);
    failures.is_empty()
}

fn time_extremes(wanted: &str, largest: usize) -> bool {
    let mut passed = true;
    for extreme in extremes::ALL.iter().copied().flatten().filter(|extreme| extreme.name.contains(wanted)) {
        for size in [largest / 100, largest / 10, largest] {
            let (source, started) = ((extreme.source)(size), Instant::now());
            let answer = mutate::answer(&source);
            let (name, kibibytes, time) = (extreme.name, source.len() >> 10, started.elapsed());
            println!("{name:32} {size:>7} {kibibytes:>6} KiB {time:>9.1?}  {answer:?}");
            passed &= answer.is_ok();
        }
    }
    passed
}
