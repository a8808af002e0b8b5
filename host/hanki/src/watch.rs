//! Reloading modules when their files are saved.
//!
//! An event only says that it is time to look. What counts is whether a file differs from when it was last read, and
//! has stopped changing, so every way of saving is the same: in place, by rename, or by moving a link or a directory.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::{Builder, Module, ModuleLoadError, Plugin, WeakModule, printable};

/// How long a module's files must stay as they are before they are read.
const QUIET: Duration = Duration::from_millis(75);
/// How long to wait for a writer that has paused with the file still open.
const PATIENCE: Duration = Duration::from_secs(5);

/// Reloads modules when their files, or those that they `use`, change. It stops when its last clone is dropped, and
/// each plugin that was given it through [`Builder::watch`] holds one.
///
/// Source that does not load is reported once, and the running code and its state stay as they are.
///
/// ```no_run
/// # #[hanki::interface]
/// # trait Greeter { fn greet(name: &str) -> String; }
/// let watcher = hanki::Watcher::new(|event| eprintln!("{event}"))?;
/// let greeter = hanki::Host::new()?.plugin::<Greeter>().watch(&watcher).load("greeter.hk")?;
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone)]
pub struct Watcher(Arc<Signals>);

/// What a [`Watcher`] did. Each path but the last is a module's own file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchEvent {
    Reloaded(PathBuf),
    /// The old code goes on.
    Refused(PathBuf, ModuleLoadError),
    /// The system will not report changes in that directory, and why.
    Unwatchable(PathBuf, String),
}

struct Signals(Sender<Signal>);

enum Signal {
    Loaded(WeakModule),
    Changed(notify::Event),
    Stop,
}

impl Watcher {
    /// Starts a thread, which does the reloading and calls `report`.
    pub fn new(report: impl FnMut(WatchEvent) + Send + 'static) -> io::Result<Watcher> {
        let (sender, signals) = channel();
        let changes = sender.clone();
        // An error may mean that events were lost, which is a reason to look like any other.
        let forward = move |event: notify::Result<_>| _ = changes.send(Signal::Changed(event.unwrap_or_default()));
        let system = notify::recommended_watcher(forward).map_err(io::Error::other)?;
        let (modules, directories, open) = Default::default();
        let worker = Worker { system, modules, directories, open, report: Box::new(report) };
        thread::Builder::new().name("hanki-watch".into()).spawn(move || worker.run(&signals))?;
        Ok(Watcher(Arc::new(Signals(sender))))
    }
}

impl<P: Plugin> Builder<P> {
    /// Has the watcher reload this plugin, and each module that it loads. Code that came from no file is left alone.
    pub fn watch(self, watcher: &Watcher) -> Self {
        let signals = watcher.0.clone();
        self.on_load(move |module| _ = signals.0.send(Signal::Loaded(module.downgrade())))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.0.send(Signal::Stop);
    }
}

impl fmt::Display for WatchEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match self {
            WatchEvent::Reloaded(file) => format!("reloaded {}", file.display()),
            WatchEvent::Refused(file, why) => format!("kept the running version of {}: {why}", file.display()),
            WatchEvent::Unwatchable(directory, why) => format!("cannot watch {}: {why}", directory.display()),
        }))
    }
}

struct Worker {
    system: RecommendedWatcher,
    modules: Vec<Watched>,
    directories: HashSet<PathBuf>,
    /// Files that were written to and are not closed yet, with when. Only Linux tells of closing.
    open: HashMap<PathBuf, Instant>,
    report: Box<dyn FnMut(WatchEvent) + Send>,
}

struct Watched {
    module: WeakModule,
    /// Why its source was last refused, and the files that this source wants, which may not exist yet.
    refused: Option<(ModuleLoadError, Vec<PathBuf>)>,
    /// Its files when they were last read, and when they were last looked at.
    read: Vec<Stamp>,
    noticed: Vec<Stamp>,
}

/// A file, and what changes whenever it is written or replaced.
#[derive(Clone, PartialEq)]
struct Stamp(PathBuf, Option<(u64, u64, [i64; 2])>);

impl Worker {
    fn run(mut self, signals: &Receiver<Signal>) {
        let mut is_settled = true;
        loop {
            let first = if is_settled { Some(signals.recv().unwrap_or(Signal::Stop)) } else { None };
            thread::sleep(QUIET);
            for signal in first.into_iter().chain(signals.try_iter()) {
                match signal {
                    Signal::Loaded(module) => {
                        self.modules.push(Watched { module, refused: None, read: Vec::new(), noticed: Vec::new() });
                    }
                    Signal::Changed(event) => self.note(event),
                    Signal::Stop => return,
                }
            }
            is_settled = self.look();
        }
    }

    fn note(&mut self, event: notify::Event) {
        for path in event.paths {
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    self.open.insert(path, Instant::now());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write)) => _ = self.open.remove(&path),
                EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                    self.open.remove(&path);
                    // A watch stays with the directory that left, and not with its name.
                    for gone in self.directories.extract_if(|directory| directory.starts_with(&path)) {
                        let _ = self.system.unwatch(&gone);
                    }
                }
                _ => {}
            }
        }
    }

    /// Reloads what is due, and says whether there is nothing more to do until the next signal.
    fn look(&mut self) -> bool {
        self.open.retain(|_, written| written.elapsed() < PATIENCE);
        // A reload signals a module again, and then its first entry is kept.
        let mut live = HashSet::new();
        self.modules.retain(|watched| watched.module.upgrade().is_some_and(|module| live.insert(module.identity())));
        let files = Vec::from_iter(self.modules.iter().map(Watched::files));
        let mut events = self.follow(files.iter().flatten().collect());
        let mut is_settled = true;
        for (watched, files) in self.modules.iter_mut().zip(files) {
            let now = Vec::from_iter(files.into_iter().map(Stamp::of));
            if now == watched.read {
                continue;
            }
            is_settled = false;
            let is_open = |file: &Stamp| file.0.canonicalize().is_ok_and(|file| self.open.contains_key(&file));
            if now == watched.noticed && !now.iter().any(is_open) {
                watched.read.clone_from(&now);
                events.extend(watched.reload().filter(|event| !events.contains(event)));
            }
            watched.noticed = now;
        }
        events.into_iter().for_each(&mut self.report);
        is_settled
    }

    /// Watches the directories in which a change could change one of the files, and no others.
    fn follow(&mut self, files: HashSet<&PathBuf>) -> Vec<WatchEvent> {
        let targets = Vec::from_iter(files.iter().filter_map(|file| file.canonicalize().ok()));
        let links = files.iter().flat_map(|file| file.ancestors()).filter(|step| step.is_symlink());
        let names = files.iter().copied().chain(&targets).map(PathBuf::as_path).chain(links);
        let nearest = |name: &Path| name.ancestors().skip(1).find_map(|directory| directory.canonicalize().ok());
        let wanted = HashSet::from_iter(names.filter_map(nearest));
        for directory in self.directories.difference(&wanted) {
            let _ = self.system.unwatch(directory);
        }
        let failures = Vec::from_iter(wanted.difference(&self.directories).filter_map(|directory| {
            let error = self.system.watch(directory, RecursiveMode::NonRecursive).err()?;
            Some(WatchEvent::Unwatchable(directory.clone(), error.set_paths(Vec::new()).to_string()))
        }));
        self.directories = wanted;
        failures
    }
}

impl Watched {
    fn files(&self) -> Vec<PathBuf> {
        let mut files = self.module.upgrade().as_ref().map(Module::sources).unwrap_or_default();
        files.extend(self.refused.iter().flat_map(|(_, wanted)| wanted).cloned());
        files
    }

    fn reload(&mut self) -> Option<WatchEvent> {
        let (module, before) = (self.module.upgrade()?, self.refused.take());
        let file = module.sources().into_iter().next()?;
        match module.reload_sources() {
            Ok(has_changed) => has_changed.then_some(WatchEvent::Reloaded(file)),
            Err(error) => {
                self.refused = Some((error.clone(), module.files_wanted_by(&file)));
                before.is_none_or(|(before, _)| before != error).then_some(WatchEvent::Refused(file, error))
            }
        }
    }
}

impl Stamp {
    fn of(file: PathBuf) -> Stamp {
        let found = file.metadata().ok().map(|found| (found.ino(), found.len(), [found.ctime(), found.ctime_nsec()]));
        Stamp(file, found)
    }
}
