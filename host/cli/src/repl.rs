//! `hanki repl`.

use std::cell::RefCell;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use hanki::{CancelToken, Origin, Prompt, PromptError};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor, Helper, highlight, hint, validate};

use crate::options::{Sandbox, Shares, host};
use crate::{Status, complain};

const COMMANDS: [&str; 4] = [":help", ":quit", ":reload", ":type"];
const HELP: &str = "\
1 + 2                 an expression prints its value
xs = [1, 2]           a binding lasts; with `var` it can change
def f() -> int … end  a def, const, struct, type, impl, actor or use declares, or replaces
bump!(), state.count  a message to the module's actor, and its state
:type EXPR            the type and the effects, without running it
:reload               reads the file again, and keeps the actor's state
:quit                 or Ctrl-D. Ctrl-C stops a line, and Tab completes a name";

struct Session {
    prompt: RefCell<Prompt>,
    /// That of the line that is running.
    running: Arc<Mutex<CancelToken>>,
}

pub fn repl(sandbox: &Sandbox, shares: &Shares, file: Option<&Path>) -> Result<Status> {
    let origin = file.map_or_else(|| Origin::source("prompt.hk", "# Nothing yet.").in_directory("."), Origin::path);
    let prompt = shares.apply(sandbox.apply(host()?.plugin()).terminal())?.prompt(origin)?;
    let session = Session { prompt: prompt.into(), running: Arc::default() };
    let session = if io::stdin().is_terminal() { converse(session)? } else { read_piped(session)? };
    let module = session.prompt.borrow().module().clone();
    session.interruptibly(|| module.drain()).unwrap_or_else(|fault| complain(format_args!("fault: {fault}")));
    Ok(Status::Success)
}

fn read_piped(session: Session) -> Result<Session> {
    let mut text = String::new();
    for line in io::stdin().lock().split(b'\n') {
        text += String::from_utf8_lossy(&line?).trim_start_matches('\u{feff}').trim_end_matches('\r');
        text.push('\n');
        if !is_unfinished(&text) && !session.answer(&std::mem::take(&mut text))? {
            break;
        }
    }
    session.answer(&text)?;
    Ok(session)
}

fn converse(session: Session) -> Result<Session> {
    let running = session.running.clone();
    ctrlc::set_handler(move || running.lock().unwrap_or_else(PoisonError::into_inner).cancel())?;
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(1000)?.build();
    let mut editor = Editor::<&Session, DefaultHistory>::with_config(config).context("cannot use this terminal")?;
    editor.set_helper(Some(&session));
    let history = history_file();
    // There is none at first, and the prompt works without.
    history.iter().for_each(|file| _ = editor.load_history(file));
    complain(format_args!("Hanki {}. :help lists what you can type.", env!("CARGO_PKG_VERSION")));
    let mut text = String::new();
    loop {
        // The prompt wipes its line. A line of spaces wraps only after output that has no last newline, and so saves it.
        if let Some((columns, _)) = editor.dimensions() {
            write!(io::stdout(), "{:1$}\r", "", columns.into()).and_then(|()| io::stdout().flush())?;
        }
        match editor.readline(if text.is_empty() { "hanki> " } else { "   ..> " }) {
            Ok(line) => text += &(line + "\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        }
        if !is_unfinished(&text) {
            editor.add_history_entry(text.trim_end())?;
            history.iter().for_each(|file| _ = editor.append_history(file));
            if !session.answer(&std::mem::take(&mut text))? {
                break;
            }
        }
    }
    drop(editor);
    Ok(session)
}

fn is_unfinished(text: &str) -> bool {
    let text = text.trim_start();
    Prompt::is_unfinished(text.strip_prefix(":type ").unwrap_or(if text.starts_with(':') { "" } else { text }))
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let directory = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("hanki");
    std::fs::create_dir_all(&directory).ok().map(|()| directory.join("history"))
}

impl Session {
    /// `false` if it is time to stop.
    fn answer(&self, text: &str) -> Result<bool> {
        let (text, mut prompt) = (text.trim(), self.prompt.borrow_mut());
        let outcome = match text.split_once(char::is_whitespace).unwrap_or((text, "")) {
            ("", _) => Ok(None),
            (":quit" | ":q", "") => return Ok(false),
            (":help" | ":h" | ":?", "") => Ok(Some(HELP.into())),
            (":type" | ":t", "") => Err(anyhow!("write an expression after `:type`")),
            (":type" | ":t", expression) => prompt.type_of(expression).map(Some).map_err(Into::into),
            (":reload" | ":r", "") => prompt.reload().map_err(Into::into).map(|dropped| {
                dropped.iter().for_each(|name| complain(format_args!("`{name}` no longer compiles, and is dropped")));
                None
            }),
            _ if text.starts_with(':') => Err(anyhow!("there is no command `{text}`; :help lists them")),
            _ => self.interruptibly(|| prompt.run(text)).map_err(Into::into),
        };
        match outcome.map_err(anyhow::Error::downcast) {
            Ok(None) => {}
            Ok(Some(shown)) => crate::call::print(&shown)?,
            Err(_) if matches!(text, "exit" | "quit" | "help") => {
                complain("the commands are :quit, :help, :type and :reload")
            }
            Err(Ok(PromptError::Rejected(diagnostics))) => crate::source::show(&diagnostics),
            Err(Ok(fault @ PromptError::Fault(_))) => complain(fault),
            Err(Ok(other)) => _ = crate::report(other.into()),
            Err(Err(error)) => _ = crate::report(error),
        }
        Ok(true)
    }

    fn interruptibly<R>(&self, work: impl FnOnce() -> R) -> R {
        let token = CancelToken::new();
        *self.running.lock().unwrap_or_else(PoisonError::into_inner) = token.clone();
        token.run(work)
    }
}

impl Completer for &Session {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c)).len();
        Ok(match &line[..start] {
            ":" => (0, COMMANDS.iter().filter(|it| it.starts_with(&line[..at])).map(|it| it.to_string()).collect()),
            before if before.trim().is_empty() && start == at => (at, vec!["  ".into()]),
            _ => (start, self.prompt.borrow().completions(&line[start..at])),
        })
    }
}

impl hint::Hinter for &Session {
    type Hint = String;
}

impl highlight::Highlighter for &Session {}
impl validate::Validator for &Session {}
impl Helper for &Session {}
