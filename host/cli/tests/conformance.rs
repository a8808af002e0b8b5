//! Runs every `conformance/cases/**/*.txtar`.
//!
//! A case is a bash script, then files, each under a `-- name --` line. The script runs in a fresh directory that holds
//! those files, with `hanki` on its path, an empty cache, the leak check on and `HANKI_ROOT` naming the repository. It
//! passes when it prints the file `stdout`, and `hanki` never panicked or aborted, whatever the script made of that.
//!
//! Each case that says `hanki run` is there again under `exe::`, with its programs built by `hanki build --exe`. Those
//! run with `--ignored`. A comment that starts `# Not through --exe:` leaves a case out, and says why.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use libtest_mimic::{Arguments, Failed, Trial};
use rustix::process::{Pid, Signal, kill_process_group};

/// Only a hang should reach this, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// Stands in for `hanki`, and notes the statuses of a panic and of the signals that a crash raises.
const WRAPPER: &str = r#"#!/usr/bin/env bash
command=("$HANKI_EXECUTABLE" "$@")
if [[ $HANKI_THROUGH_EXE && $1 = run && " $* " != *" --watch "* && " $* " != *" --share "* ]]; then
  flags=() rest=("${@:2}")
  while ((${#rest[@]})) && [[ ${rest[0]} != -- ]]; do
    [[ ${rest[0]} = *.hk || ${rest[0]} = *.wasm ]] && file=${rest[0]}
    flags+=("${rest[0]}") rest=("${rest[@]:1}")
  done
  # What it loads is found beside it.
  built=$(dirname -- "$file")/.executable-$$
  trap 'rm -f "$built"' EXIT
  if refusal=$("$HANKI_EXECUTABLE" build --exe -o "$built" "${flags[@]}" 2>&1 </dev/null); then
    command=("$built" "${rest[@]:1}") refusal=
  else
    refusal="status $?: $refusal"
  fi
fi
"${command[@]}" <&0 &
trap 'kill $! 2>/dev/null' INT TERM
wait $!
status=$?
[[ $refusal && ($status != 2 || $refusal != "status 2"*) ]] && echo "only --exe fails, with $refusal" >> "$HANKI_CRASHES"
case $status in 101 | 132 | 134 | 135 | 136 | 139) echo "status $status from hanki $*" >> "$HANKI_CRASHES" ;; esac
exit $status
"#;

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let (directory, mut cases) = (root.join("conformance/cases"), Vec::new());
    find_cases(&directory, &mut cases);
    assert!(!cases.is_empty(), "there are no cases in {}", directory.display());
    cases.sort();
    // Written before any thread starts: a script that a forked child still has open for writing cannot be run.
    let programs = tempfile::tempdir().unwrap();
    fs::write(programs.path().join("hanki"), WRAPPER).unwrap();
    fs::set_permissions(programs.path().join("hanki"), fs::Permissions::from_mode(0o755)).unwrap();
    let trial = |case: &PathBuf, through_exe: bool| {
        let name = case.strip_prefix(&directory).unwrap().with_extension("").display().to_string();
        let (case, root, programs) = (case.clone(), root.clone(), programs.path().to_owned());
        let name = if through_exe { format!("exe::{name}") } else { name };
        Trial::test(name, move || run(&case, &root, &programs, through_exe)).with_ignored_flag(through_exe)
    };
    let runs_a_program = |case: &&PathBuf| {
        let (script, _) = parse(&fs::read_to_string(case).unwrap());
        script.contains("hanki run") && !script.contains("# Not through --exe:")
    };
    let through_exe = cases.iter().filter(runs_a_program).map(|case| trial(case, true));
    let trials = cases.iter().map(|case| trial(case, false)).chain(through_exe).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn find_cases(directory: &Path, cases: &mut Vec<PathBuf>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            find_cases(&path, cases);
        } else if path.extension().is_some_and(|ending| ending == "txtar") {
            cases.push(path);
        }
    }
}

fn run(case: &Path, root: &Path, programs: &Path, through_exe: bool) -> Result<(), Failed> {
    let text = fs::read_to_string(case)?;
    let (script, mut files) = parse(&text);
    let expected =
        files.remove(files.iter().position(|(name, _)| *name == "stdout").ok_or("the case has no `stdout`")?).1;
    let scratch = tempfile::tempdir()?;
    let at = |name: &str| scratch.path().join(name);
    fs::create_dir(at("work"))?;
    for (name, content) in files {
        let path = at("work").join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content)?;
    }
    let mut shell = Command::new("bash")
        .args(["-c", &script])
        .current_dir(at("work"))
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH")?))
        .env("XDG_CACHE_HOME", at("cache"))
        .env("HANKI_CHECK_LEAKS", "1")
        .env("HANKI_ROOT", root)
        .env("HANKI_EXECUTABLE", env!("CARGO_BIN_EXE_hanki"))
        .env("HANKI_THROUGH_EXE", if through_exe { "1" } else { "" })
        .env("HANKI_CRASHES", at("crashes"))
        .stdin(Stdio::null())
        .stdout(File::create(at("out"))?)
        .stderr(File::create(at("err"))?)
        .process_group(0)
        .spawn()?;
    let (group, (done, waiting)) = (Pid::from_child(&shell), mpsc::channel());
    std::thread::spawn(move || done.send(shell.wait()));
    let has_ended = waiting.recv_timeout(PATIENCE).is_ok();
    // The case's own process group, with any servers that it started.
    let _ = kill_process_group(group, Signal::KILL);

    let read = |name| String::from_utf8_lossy(&fs::read(at(name)).unwrap_or_default()).into_owned();
    let (actual, errors, crashes) = (read("out"), read("err"), read("crashes"));
    let problem = if !has_ended {
        format!("no answer in {PATIENCE:?}; it had printed:\n{actual}")
    } else if !crashes.is_empty() || [&actual, &errors].iter().any(|text| text.contains("panicked at")) {
        format!("hanki crashed: {crashes}")
    } else if actual != expected {
        similar::TextDiff::from_lines(&expected, &actual).unified_diff().header("expected", "actual").to_string()
    } else {
        return Ok(());
    };
    Err(format!("{problem}\nstandard error:\n{}", &errors[..errors.floor_char_boundary(4000)]).into())
}

/// The script, and each file's name and content.
fn parse(text: &str) -> (String, Vec<(&str, String)>) {
    let (mut script, mut files) = (String::new(), Vec::<(&str, String)>::new());
    for line in text.split_inclusive('\n') {
        match line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --\n")).filter(|name| !name.contains(' ')) {
            Some(name) => files.push((name, String::new())),
            None => files.last_mut().map_or(&mut script, |(_, content)| content).push_str(line),
        }
    }
    (script, files)
}
