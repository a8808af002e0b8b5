use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

static FAILED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^([0-9.]+) .*"([A-Z]+) (/api/[^ ?]*)[^"]*" (5[0-9][0-9]) "#).unwrap());

pub fn run(log: &str) -> String {
    let mut report = String::new();
    for groups in log.lines().filter_map(|line| FAILED.captures(line)) {
        writeln!(report, "{} {} {} from {}", &groups[4], &groups[2], &groups[3], &groups[1]).unwrap();
    }
    report
}
