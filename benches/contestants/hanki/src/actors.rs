//! Actors: calls, reloads and crowds.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hanki::{Host, Limits, Origin};
use harness::inputs::{ADDENDS, ROW_BYTES};
use harness::{Sample, Work, program, repeated};

#[hanki::interface]
trait Keeper {
    #[hanki(action)]
    fn add(a: i64, b: i64) -> i64;
    #[hanki(action)]
    fn fill(count: i64);
    #[hanki(action)]
    fn rows() -> i64;
}

#[hanki::interface]
trait Crowd {
    #[hanki(io)]
    fn grow(count: i64) -> i64;
    #[hanki(action)]
    fn ask(position: i64) -> i64;
    #[hanki(action)]
    fn spin();
}

fn keeper(host: &Host, bytes: usize) -> Result<Keeper> {
    let keeper: Keeper = host.load(program("plugins/keeper.hk"))?;
    keeper.fill((bytes / ROW_BYTES) as i64)?;
    Ok(keeper)
}

/// No plugin's default limits have room for these crowds.
fn crowd(host: &Host, idle: Option<Duration>) -> Result<Crowd> {
    Ok(host.plugin().limits(Limits::NONE).hibernate_after(idle).no_console().load(program("plugins/crowd.hk"))?)
}

fn sample(seconds: f64, answer: i64) -> Sample {
    Sample { wall_seconds: seconds, cpu_seconds: seconds, answer: answer.to_string() }
}

pub fn call(bytes: usize) -> Result<Work> {
    let keeper = keeper(&Host::new()?, bytes)?;
    Ok(repeated(move || Ok(keeper.add(ADDENDS.0, ADDENDS.1)?)))
}

/// The pause of a reload is the longest that a caller who never stops calling has to wait during it.
pub fn reload(bytes: usize) -> Result<Work> {
    let (host, source) = (Host::new()?, std::fs::read_to_string(program("plugins/keeper.hk"))?);
    let version = |n| host.compile::<Keeper>(Origin::source("keeper.hk", source.replace("int = 1", n)));
    let (keeper, mut versions) = (keeper(&host, bytes)?, [version("int = 2")?, version("int = 3")?]);
    Ok(Box::new(move |times| {
        let (longest, calls, is_over) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let start = Instant::now();
                    keeper.add(ADDENDS.0, ADDENDS.1)?;
                    longest.fetch_max(start.elapsed().as_nanos() as u64, SeqCst);
                    calls.fetch_add(1, SeqCst);
                }
                anyhow::Ok(())
            });
            let take_longest = || {
                let seen = calls.load(SeqCst);
                while calls.load(SeqCst) < seen + 2 && !caller.is_finished() {
                    std::thread::yield_now();
                }
                longest.swap(0, SeqCst)
            };
            let pause = |_| {
                take_longest();
                versions.reverse();
                keeper.reload(&versions[0]).map(|()| take_longest())
            };
            let nanoseconds = (0..times).map(pause).sum::<Result<u64, _>>();
            is_over.store(true, SeqCst);
            caller.join().expect("a call never panics")?;
            Ok(sample(nanoseconds? as f64 / 1e9, keeper.rows()?))
        })
    }))
}

pub fn idle(count: usize, hibernates: bool) -> Result<Work> {
    let crowd = crowd(&Host::new()?, hibernates.then_some(Duration::from_millis(20)))?;
    Ok(repeated(move || {
        let total = crowd.grow(count as i64)?;
        ensure!(hibernates || crowd.status().hibernating == 0, "some actors are not live");
        for position in (0..total).step_by(count / 100) {
            ensure!(crowd.ask(position)? == position, "an actor lost its state");
        }
        Ok(count)
    }))
}

/// The 99th percentile of 500 messages, 1 ms apart.
pub fn beside(spinning: usize, is_sent: bool) -> Result<Work> {
    let host = Host::new()?;
    let keeper = keeper(&host, 0)?;
    Ok(Box::new(move |_| {
        let crowd = crowd(&host, None)?;
        crowd.grow(spinning as i64)?;
        crowd.spin()?;
        let (mut waits, mut answer, (a, b)) = (Vec::new(), 0, ADDENDS);
        for _ in 0..500 {
            std::thread::sleep(Duration::from_millis(1));
            let start = Instant::now();
            answer = if is_sent { keeper.add_send(a, b)?.wait()? } else { keeper.add(a, b)? };
            waits.push(start.elapsed());
        }
        crowd.unload();
        crowd.cancel();
        waits.sort();
        Ok(sample(waits[waits.len() * 99 / 100].as_secs_f64(), answer))
    }))
}
