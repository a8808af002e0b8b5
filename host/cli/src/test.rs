//! `hanki test`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use hanki::compiler::Purpose;
use hanki::{Builder, Ending, Module, printable};
use walkdir::WalkDir;

use crate::options::{Sandbox, Shares, host};
use crate::{Status, report, source};

/// What the running test has printed. It is shown only if the test fails.
type Printed = Arc<Mutex<Vec<String>>>;

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    /// Files whose tests could not be run.
    broken: usize,
}

pub fn test(sandbox: &Sandbox, shares: &Shares, paths: &[PathBuf]) -> Result<Status> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() { walk(path, &mut files)? } else { files.push(path.clone()) }
    }
    let printed = Printed::default();
    let sink = printed.clone();
    let builder =
        host()?.plugin().on_output(move |line| sink.lock().unwrap_or_else(PoisonError::into_inner).push(line.into()));
    let builder = shares.apply(sandbox.apply(builder))?;
    let mut tally = Tally::default();
    for file in &files {
        match test_file(sandbox, &builder, file, &printed, &mut tally) {
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) => (_, tally.broken) = (report(error), tally.broken + 1),
            Ok(()) => {}
        }
    }
    let Tally { passed, failed, broken } = tally;
    let not_run =
        if broken > 0 { format!(", {broken} of {} files could not be run", files.len()) } else { String::new() };
    writeln!(io::stdout(), "{passed} passed, {failed} failed{not_run}")?;
    Ok(match (broken, failed) {
        (0, 0) => Status::Success,
        (0, _) => Status::Failed,
        _ => Status::Refused,
    })
}

fn test_file(
    sandbox: &Sandbox,
    builder: &Builder<Module>,
    file: &Path,
    printed: &Printed,
    tally: &mut Tally,
) -> Result<()> {
    let checked = source::checked(&sandbox.libraries, file, Purpose::Tests)?;
    source::show(checked.warnings());
    let tests = builder.clone().tests(file)?;
    let mut out = io::stdout();
    for test in tests.list() {
        let title = printable(&format!("{}:{} {}", file.display(), test.line, test.name)).into_owned();
        let why = match tests.run(test) {
            Ending::Exited(_) => None,
            Ending::Threw(thrown) => Some(format!("uncaught throw: {thrown}")),
            Ending::Faulted(report) => Some(format!("fault: {report}")),
        };
        let lines = std::mem::take(&mut *printed.lock().unwrap_or_else(PoisonError::into_inner));
        let Some(why) = why else {
            tally.passed += 1;
            writeln!(out, "ok    {title}")?;
            continue;
        };
        tally.failed += 1;
        writeln!(out, "FAIL  {title}")?;
        lines.iter().try_for_each(|line| writeln!(out, "      | {line}"))?;
        why.lines().try_for_each(|line| writeln!(out, "      {line}"))?;
    }
    Ok(())
}

/// The source files under a directory, in order. Hidden entries, `target`, empty files and links to directories are passed over.
fn walk(directory: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let is_wanted = |name: &OsStr| !name.as_encoded_bytes().starts_with(b".") && name != "target";
    for entry in WalkDir::new(directory)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| is_wanted(it.file_name()))
    {
        let entry = entry.with_context(|| format!("cannot look through {}", directory.display()))?;
        let path = entry.path().strip_prefix(".").unwrap_or(entry.path());
        if path.extension().is_some_and(|ending| ending == "hk")
            && path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
        {
            files.push(path.to_owned());
        }
    }
    Ok(())
}
