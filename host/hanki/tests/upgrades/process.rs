//! What a test's own process holds.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Resident KiB, descriptors, mappings and threads.
pub fn held() -> [usize; 4] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let [descriptors, threads] = ["fd", "task"].map(|name| fs::read_dir(format!("/proc/self/{name}")).unwrap().count());
    [resident.unwrap(), descriptors, mappings, threads]
}

/// Whether the test has now passed in another process.
pub fn has_run_alone() -> bool {
    const ALONE: &str = "HANKI_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let name = std::thread::current().name().map(String::from).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let run = command.args(["--exact", &name, "--nocapture"]).env(ALONE, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&run.stdout) + String::from_utf8_lossy(&run.stderr);
    assert!(run.status.success() && printed.contains("1 passed"), "{printed}");
    print!("{printed}");
    true
}

pub struct Stopper<'a>(pub &'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The second half of the samples may pass the first by no more than `slack`.
pub fn assert_level(samples: &[[usize; 4]], slack: [usize; 4]) {
    let most = |samples: &[[usize; 4]]| [0, 1, 2, 3].map(|at| samples.iter().map(|sample| sample[at]).max().unwrap());
    let (early, late) = samples.split_at(samples.len() / 2);
    let (early, late) = (most(early), most(late));
    println!("KiB, descriptors, mappings and threads went from {early:?} to {late:?}");
    assert!((0..4).all(|at| late[at] <= early[at] + slack[at]), "{samples:?}");
}
