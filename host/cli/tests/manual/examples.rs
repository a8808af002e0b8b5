//! Runs every fenced `hanki` block of `*.md` and `docs/*.md`, but for the generated `docs/library.md`.
//!
//! Each runs sandboxed in a fresh directory that it may write to. What a block holds says how:
//!
//! | The block | Is |
//! |---|---|
//! | has `def main!` | run as it is |
//! | has only declarations | compiled, and its tests and doctests are run |
//! | has statements, with or without declarations | run, with the statements gathered into a `main!` that may have any effect and throw any standard error. A declaration starts, and has its `end`, in the first column |
//! | has a line `expression  # => value` | asserting that the two are equal |
//! | starts with a line such as `# lib/text.hk` | also saved under that name for the later blocks of its page |
//! | is followed by an `output` block | expected to print exactly that; or, if it is meant to fail, to have that in its message |
//!
//! In a `console` block, the lines that start with `$ ` are run by bash among the saved files, and print the other lines.
//!
//! Words after the language of a fence, which readers never see, say the rest:
//!
//! | Word | Means |
//! |---|---|
//! | `continue` | the declarations of the block before are in scope |
//! | `check` | compiled but not run, as for code that needs a network or a host |
//! | `E0301`, `W0001` | compiling reports this code, and no other error |
//! | `fault` | running ends in a fault |
//! | `hackable` | run with `--hackable` |
//! | `session FILE` | in place of a language: what is typed at `hanki repl FILE`, after each prompt, and all that it answers |
//! | `file=data/a.txt` | on a fence of any language: saved under that name for the later blocks of its page |

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libtest_mimic::{Failed, Trial};

use crate::repository;

const MAIN: &str = "def main!() [io, fs, net, throws FsError, throws NetError, throws JsonError, throws RegexError, \
                    throws ModuleLoadError, throws ModuleHandleInvalid";
const OPENS_A_BLOCK: &[&str] = &["def", "struct", "type", "trait", "impl", "actor", "extern", "test"];

pub fn trials() -> Vec<Trial> {
    let mut pages = Vec::new();
    for directory in ["", "docs/"] {
        for entry in fs::read_dir(repository().join(directory)).expect("the pages can be listed") {
            pages.push(format!("{directory}{}", entry.expect("the pages can be listed").file_name().display()));
        }
    }
    pages.retain(|page| page.ends_with(".md") && page != "docs/library.md");
    pages.sort();
    pages.iter().flat_map(|page| trials_of(page)).collect()
}

fn trials_of(page: &str) -> Vec<Trial> {
    let text = fs::read_to_string(repository().join(page)).unwrap_or_else(|error| panic!("{page}: {error}"));
    let fences = fences(&text);
    let mut files = BTreeMap::new();
    let mut declared = String::new();
    let mut trials = Vec::new();
    for (index, fence) in fences.iter().enumerate() {
        if let Some(name) = fence.file_name() {
            files.insert(name.to_owned(), fence.body.clone());
        }
        if let [kind, entry] = &fence.words[..]
            && kind == "session"
        {
            let example = Example { fence: fence.clone(), entry: entry.clone(), files: files.clone(), output: None };
            trials.push(Trial::test(format!("{page}:{}", fence.line), move || example.converse()));
        }
        if fence.has("console") {
            let (block, files) = (fence.body.clone(), files.clone());
            trials.push(Trial::test(format!("{page}:{}", fence.line), move || run_commands(&block, &files)));
        }
        if !fence.has("hanki") {
            continue;
        }
        if !fence.has("continue") {
            declared.clear();
        }
        let (declarations, statements) = split(&fence.body);
        declared += &declarations;
        let mut source = declared.clone();
        if !statements.is_empty() {
            let reflects = if statements.contains("reflect.") { ", throws ReflectError" } else { "" };
            source += &format!("{MAIN}{reflects}]\n{statements}end\n");
        }
        let entry = fence.file_name().unwrap_or("main.hk").to_owned();
        let mut files = files.clone();
        files.insert(entry.clone(), source);
        let output = fences.get(index + 1).filter(|next| next.has("output")).map(|next| next.body.clone());
        let example = Example { fence: fence.clone(), entry, files, output };
        trials.push(Trial::test(format!("{page}:{}", fence.line), move || example.run()));
    }
    trials
}

#[derive(Clone)]
struct Fence {
    line: usize,
    words: Vec<String>,
    body: String,
}

impl Fence {
    fn has(&self, word: &str) -> bool {
        self.words.iter().any(|own| own == word)
    }

    fn code(&self) -> Option<&str> {
        let is_code = |word: &&str| word.strip_prefix(['E', 'W']).is_some_and(|digits| digits.parse::<u16>().is_ok());
        self.words.iter().map(String::as_str).find(is_code)
    }

    fn file_name(&self) -> Option<&str> {
        let heading = self.body.lines().next().and_then(|line| line.strip_prefix("# "));
        let heading = heading.filter(|name| self.has("hanki") && name.ends_with(".hk") && !name.contains(' '));
        self.words.iter().find_map(|word| word.strip_prefix("file=")).or(heading)
    }
}

fn fences(page: &str) -> Vec<Fence> {
    let mut fences = Vec::new();
    let mut lines = page.lines().enumerate();
    while let Some((index, line)) = lines.next() {
        let opening = line.trim_start();
        if !opening.starts_with("```") {
            continue;
        }
        let indent = &line[..line.len() - opening.len()];
        let (ticks, info) = opening.split_at(opening.len() - opening.trim_start_matches('`').len());
        let body = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != ticks);
        fences.push(Fence {
            line: index + 1,
            words: info.split_whitespace().map(str::to_owned).collect(),
            body: body.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line))).collect(),
        });
    }
    fences
}

/// Parts a block into its declarations and its statements.
fn split(body: &str) -> (String, String) {
    let (mut declarations, mut statements) = (String::new(), String::new());
    let mut inside = false;
    for line in body.lines() {
        let first = line.strip_prefix("pub ").unwrap_or(line).split([' ', '<']).next().unwrap_or_default();
        inside |= OPENS_A_BLOCK.contains(&first);
        let neutral = line.starts_with('#') || (line.trim().is_empty() && statements.is_empty());
        let declares = inside || neutral || first == "use" || first == "const" || first.starts_with('@');
        let part = if declares { &mut declarations } else { &mut statements };
        match line.split_once(" # => ") {
            Some((actual, expected)) => *part += &format!("assert_eq({}, {expected})\n", actual.trim()),
            None => *part += &format!("{line}\n"),
        }
        inside &= first != "end";
    }
    (declarations, statements)
}

/// Writes the files under `work`, and gives that directory.
fn lay_out(files: &BTreeMap<String, String>, scratch: &Path) -> Result<PathBuf, Failed> {
    let directory = scratch.join("work");
    fs::create_dir_all(&directory)?;
    for (name, text) in files {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().ok_or("a file has no directory")?)?;
        fs::write(path, text)?;
    }
    Ok(directory)
}

fn run_commands(block: &str, files: &BTreeMap<String, String>) -> Result<(), Failed> {
    let (commands, promised): (Vec<&str>, Vec<&str>) =
        block.split_inclusive('\n').partition(|line| line.starts_with("$ "));
    let (script, scratch) = (String::from_iter(commands.iter().map(|line| &line[2..])), tempfile::tempdir()?);
    let result = Command::new("bash")
        .args(["-c", &format!("hanki() {{ \"$0\" \"$@\"; }}\nexec 2>&1\n{script}"), env!("CARGO_BIN_EXE_hanki")])
        .current_dir(lay_out(files, scratch.path())?)
        .env("XDG_CACHE_HOME", scratch.path().join("cache"))
        .stdin(Stdio::null())
        .output()?;
    let printed = String::from_utf8_lossy(&result.stdout);
    if printed == promised.concat() { Ok(()) } else { Err(format!("{block}\nprints:\n{printed}").into()) }
}

struct Example {
    fence: Fence,
    entry: String,
    files: BTreeMap<String, String>,
    output: Option<String>,
}

impl Example {
    /// `hanki`, in a directory of `scratch` that has the page's files.
    fn hanki(&self, scratch: &Path) -> Result<Command, Failed> {
        let directory = lay_out(&self.files, scratch)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_hanki"));
        command.current_dir(directory).env("XDG_CACHE_HOME", scratch.join("cache")).env("HANKI_CHECK_LEAKS", "1");
        Ok(command)
    }

    fn converse(&self) -> Result<(), Failed> {
        let (scratch, mut typed, mut promised) = (tempfile::tempdir()?, String::new(), String::new());
        for line in self.fence.body.split_inclusive('\n') {
            match line.strip_prefix("hanki> ").or(line.strip_prefix("   ..> ")) {
                Some(line) => typed += line,
                None => promised += line,
            }
        }
        let [input, output] = ["typed", "answered"].map(|name| scratch.path().join(name));
        fs::write(&input, typed)?;
        let (mut hanki, both) = (self.hanki(scratch.path())?, File::create(&output)?);
        hanki.args(["repl", &self.entry]).stdin(File::open(input)?).stdout(both.try_clone()?).stderr(both).status()?;
        let answered = fs::read_to_string(output)?;
        if answered == promised { Ok(()) } else { Err(format!("it answers:\n{answered}").into()) }
    }

    fn run(&self) -> Result<(), Failed> {
        let scratch = tempfile::tempdir()?;
        let result = self.hanki(scratch.path())?.args(self.command()).arg(&self.entry).stdin(Stdio::null()).output()?;
        let (printed, message) = (String::from_utf8_lossy(&result.stdout), String::from_utf8_lossy(&result.stderr));
        match self.fault_in(result.status.code(), &printed, &message) {
            Some(fault) => Err(format!("{fault}\n\n{}\n{printed}{message}", self.files[&self.entry]).into()),
            None => Ok(()),
        }
    }

    fn command(&self) -> &'static [&'static str] {
        if self.fence.has("check") || self.fence.code().is_some() {
            &["check"]
        } else if !self.files[&self.entry].contains("def main!(") {
            &["test", "--allow-write", "."]
        } else if self.fence.has("hackable") {
            &["run", "--sandbox", "--allow-write", ".", "--hackable"]
        } else {
            &["run", "--sandbox", "--allow-write", "."]
        }
    }

    fn fault_in(&self, status: Option<i32>, printed: &str, message: &str) -> Option<String> {
        let code = self.fence.code();
        let expected = match code {
            Some(code) if code.starts_with('E') => 2,
            _ if self.fence.has("fault") => 3,
            _ => 0,
        };
        if status != Some(expected) {
            return Some(format!("the exit status is {status:?}, not {expected}"));
        }
        if let Some(code) = code {
            let tag = format!("[{code}]");
            if !message.contains(&tag) || message.lines().any(|line| line.starts_with("error[") && !line.contains(&tag))
            {
                return Some(format!("{code} is not the one thing reported"));
            }
        }
        let output = self.output.as_deref()?;
        let agrees =
            if code.is_some() || expected != 0 { message.contains(output.trim_end()) } else { printed == output };
        (!agrees).then(|| format!("the page promises:\n{output}"))
    }
}
