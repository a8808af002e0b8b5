//! What the process holds after much churn. Other tests would disturb the count, so this one has a process to itself.

use std::fs;
use std::process::Command;

#[hanki::interface]
trait Maker {
    fn make(n: i64) -> String;
}

/// Resident KiB, threads, descriptors and mappings.
fn held() -> [usize; 4] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let figure = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    [figure("VmRSS:"), figure("Threads:"), fs::read_dir("/proc/self/fd").unwrap().count(), mappings]
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn making_and_dropping_100_000_instances_leaves_nothing_behind() {
    const ALONE: &str = "HANKI_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let name = std::thread::current().name().map(String::from).unwrap();
        let run =
            Command::new(std::env::current_exe().unwrap()).args(["--exact", &name]).env(ALONE, "1").output().unwrap();
        let printed = String::from_utf8_lossy(&run.stdout);
        return assert!(run.status.success() && printed.contains("1 passed"), "{printed}");
    }
    let host = crate::host();
    let compiled =
        host.compile::<Maker>(crate::source("pub def make(n: int) -> string\n  'x'.repeat(1000 / n)\nend")).unwrap();
    let churn = |times| {
        for n in 0..times {
            let builder = host.plugin::<Maker>();
            let builder = if n % 100 == 1 { builder.allow_read(crate::ROOT) } else { builder };
            assert_eq!(builder.load(&compiled).unwrap().make(n % 50).is_err(), n % 50 == 0);
        }
    };
    churn(2000);
    let before = held();
    churn(100_000);
    let after = held();
    let slack = [2048, 0, 0, 8];
    assert!((0..4).all(|at| after[at] <= before[at] + slack[at]), "{before:?} grew to {after:?}");
}
