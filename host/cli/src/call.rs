//! `hanki call`.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use hanki::{JsonCallError, Module, Value, json};

use crate::Status;
use crate::options::{Sandbox, Shares, host};

/// The longest line that `hanki call FILE -` reads.
const LONGEST_LINE: u64 = 256 << 20;

pub fn call(sandbox: &Sandbox, shares: &Shares, file: &Path, name: &str, arguments: &[String]) -> Result<Status> {
    let builder = sandbox.apply(host()?.plugin());
    if name == "-" {
        anyhow::ensure!(
            arguments.is_empty(),
            "with `-` for the name, calls come on standard input and not as arguments"
        );
        // Standard output holds one answer for each line, so a plugin's printing cannot go there.
        return serve(&shares.apply(builder.terminal_stderr())?.load(file)?);
    }
    let arguments = parse_arguments(file, name, arguments)?;
    let module = shares.apply(builder.terminal())?.only(name).load(file)?;
    match module.call_json_text(name, &arguments) {
        Ok(result) => print(&result).map(|()| Status::Success),
        Err(JsonCallError::Thrown(thrown)) => Ok(Status::of_throw(&thrown)),
        Err(JsonCallError::Fault(report)) => Ok(Status::of_fault(&report.to_string())),
        Err(other) => Err(other.into()),
    }
}

pub fn parse_arguments(file: &Path, name: &str, arguments: &[String]) -> Result<Vec<Value>> {
    let parse = |(number, text): (usize, &String)| {
        let hint = if text.starts_with(char::is_alphabetic) {
            format!("; write a string with its quotes, as '\"{text}\"'")
        } else {
            String::new()
        };
        let context = || format!("cannot call `{name}` in {}: argument {number} is not JSON{hint}", file.display());
        serde_json::from_str(text.trim_prefix('\u{feff}')).with_context(context)
    };
    (1..).zip(arguments).map(parse).collect()
}

fn serve(module: &Module) -> Result<Status> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let text = line.trim_prefix("\u{feff}".as_bytes()).trim_ascii();
        if line.len() as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            print(&json!({ "error": format!("the line is longer than {} MiB", LONGEST_LINE >> 20) }).to_string())?;
        } else if !text.is_empty() {
            print(&answer(module, text))?;
        }
        line.clear();
    }
    Ok(Status::Success)
}

fn answer(module: &Module, line: &[u8]) -> String {
    let form = r#"a line is a JSON array, ["name", arguments…]"#;
    let outcome = match serde_json::from_slice::<Vec<Value>>(line).as_deref() {
        Ok([Value::String(name), arguments @ ..]) => module.call_json_text(name, arguments),
        Ok(_) => Err(JsonCallError::Arguments(form.into())),
        Err(error) => Err(JsonCallError::Arguments(format!("{form}: {error}"))),
    };
    match outcome {
        Ok(result) => format!(r#"{{"ok":{result}}}"#),
        Err(JsonCallError::Thrown(thrown)) => format!(r#"{{"thrown":{thrown}}}"#),
        Err(JsonCallError::Fault(report)) => json!({ "fault": report.to_string() }).to_string(),
        Err(other) => json!({ "error": other.to_string() }).to_string(),
    }
}

/// JSON escapes most control characters itself, and a terminal is spared the rest.
pub fn print(json: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    let shown = if out.is_terminal() { hanki::printable(json) } else { json.into() };
    writeln!(out, "{shown}").context("cannot print the result")
}
