//! Measures one row: its entrants take turns, and all must give the same answer.

use anyhow::{Context, Result, bail};
use harness::{Job, Sample};
use tempfile::TempDir;

use crate::contestant::{Contestant, Process};
use crate::rows::{Measure, Row, Sampling};

/// Long enough to drown the clock's cost, and short enough for all entrants to meet the same noise.
const SAMPLE_SECONDS: f64 = 0.04;

#[derive(Clone, Copy)]
pub struct Figure {
    /// Seconds for one time, or bytes.
    pub median: f64,
    /// Half the distance between the quartiles, as a share of the median.
    pub spread: f64,
}

/// Hanki's figure, then each peer's.
pub fn run(row: &Row, rounds: usize) -> Result<Vec<Figure>> {
    let peers = row.peers.iter().map(|peer| (peer.label, peer.contestant, &peer.job));
    let mut entrants = Vec::new();
    let mut expected = None;
    for (label, contestant, job) in [("Hanki", Contestant::Hanki, &row.job)].into_iter().chain(peers) {
        let scratch = TempDir::new()?;
        let process = Process::start(contestant, job, scratch.path())?;
        let mut entrant = Entrant { label, contestant, job, process, scratch, times: 1, values: Vec::new() };
        let answer = entrant.warm_up(row).context(label)?;
        check(label, &answer, expected.get_or_insert_with(|| answer.clone()))?;
        entrants.push(entrant);
    }
    let expected = expected.expect("Hanki enters every row");
    if row.sampling == Sampling::WarmUpOnly {
        return entrants.iter().map(|entrant| Ok(Figure::of(vec![entrant.process.peak_memory()?]))).collect();
    }
    for _ in 0..rounds {
        for entrant in &mut entrants {
            check(entrant.label, &entrant.measure(row).context(entrant.label)?, &expected)?;
        }
    }
    Ok(entrants.into_iter().map(|entrant| Figure::of(entrant.values)).collect())
}

fn check(label: &str, answer: &str, expected: &str) -> Result<()> {
    if answer != expected {
        let same = answer.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
        let excerpt = |text: &str| text.chars().skip(same.saturating_sub(30)).take(90).collect::<String>();
        bail!("the answers differ at character {same}\n  Hanki: {}\n  {label}: {}", excerpt(expected), excerpt(answer));
    }
    Ok(())
}

struct Entrant<'a> {
    label: &'static str,
    contestant: Contestant,
    job: &'a Job,
    process: Process,
    scratch: TempDir,
    times: u64,
    values: Vec<f64>,
}

impl Entrant<'_> {
    /// Fills caches, finds how many times make a sample, and gives the answer.
    fn warm_up(&mut self, row: &Row) -> Result<String> {
        let first = self.process.sample(1)?;
        if row.sampling != Sampling::Looped {
            return Ok(first.answer);
        }
        loop {
            let sample = self.process.sample(self.times)?;
            let seconds = seconds(&sample, row.measure);
            if seconds > SAMPLE_SECONDS / 2.0 {
                return Ok(sample.answer);
            }
            self.times = (self.times as f64 * (SAMPLE_SECONDS / seconds).min(20.0)) as u64;
        }
    }

    fn measure(&mut self, row: &Row) -> Result<String> {
        if row.sampling == Sampling::NewProcess {
            self.process = Process::start(self.contestant, self.job, self.scratch.path())?;
            // The process before it has just been ended, which takes the kernel a moment.
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let sample = self.process.sample(self.times)?;
        self.values.push(match row.measure {
            Measure::PeakMemory => self.process.peak_memory()?,
            Measure::MemoryOfEach(count) => {
                // The first sample has paid for the code and the threads.
                let before = self.process.memory()?;
                self.process.sample(1)?;
                (self.process.memory()? - before) / count as f64
            }
            _ => seconds(&sample, row.measure) / self.times as f64,
        });
        Ok(sample.answer)
    }
}

fn seconds(sample: &Sample, measure: Measure) -> f64 {
    if measure == Measure::Busy { sample.wall_seconds.min(sample.cpu_seconds) } else { sample.wall_seconds }
}

impl Figure {
    fn of(mut values: Vec<f64>) -> Figure {
        values.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let at = (values.len() - 1) as f64 * share;
            values[at.floor() as usize] * (1.0 - at.fract()) + values[at.ceil() as usize] * at.fract()
        };
        Figure { median: quantile(0.5), spread: (quantile(0.75) - quantile(0.25)) / 2.0 / quantile(0.5) }
    }

    pub fn geometric_mean(figures: &[Figure]) -> Figure {
        let mean = |of: fn(&Figure) -> f64| figures.iter().map(of).sum::<f64>() / figures.len() as f64;
        Figure { median: mean(|figure| figure.median.ln()).exp(), spread: mean(|figure| figure.spread) }
    }
}
