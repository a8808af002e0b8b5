//! Every way of saving a file, under a `Watcher`. Each step waits for its event, so one too many fails the next step.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use hanki::{WatchEvent, Watcher};
use tempfile::TempDir;

#[hanki::interface]
trait Counter {
    #[hanki(action)]
    fn bump() -> String;
}

fn counter(word: &str) -> String {
    format!(
        "pub actor Counter\n state n: int = 0\n on bump!() -> string\n state.n += 1\n {word} + \" #{{state.n}}\"\n end\nend\n"
    )
}

fn word(word: &str) -> String {
    format!("pub const WORD: string = '{word}'\n")
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn watch(&self, name: &str) -> Watched {
        let (sender, events) = channel();
        let watcher = Watcher::new(move |event| _ = sender.send(event)).unwrap();
        Watched { counter: crate::host().plugin().watch(&watcher).load(self.path(name)).unwrap(), events }
    }
}

struct Watched {
    counter: Counter,
    events: Receiver<WatchEvent>,
}

impl Watched {
    #[track_caller]
    fn reloads(&self, answer: &str) {
        let event = self.events.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(matches!(event, WatchEvent::Reloaded(_)), "{event}");
        assert_eq!(self.counter.bump().unwrap(), answer);
    }

    #[track_caller]
    fn refuses(&self, why: &str, answer: &str) {
        let event = self.events.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(matches!(event, WatchEvent::Refused(..)) && event.to_string().contains(why), "{event}");
        assert_eq!(self.counter.bump().unwrap(), answer);
    }

    #[track_caller]
    fn does_nothing(&self) {
        assert_eq!(self.events.recv_timeout(Duration::from_millis(500)), Err(RecvTimeoutError::Timeout));
    }
}

#[test]
fn good_saves_reload_and_bad_ones_are_reported_once() {
    let folder = Folder::new();
    folder.write("a.hk", &counter("'one'"));
    let watched = folder.watch("a.hk");
    folder.write("a.hk", &counter("'two'"));
    watched.reloads("two 1");
    folder.write("a.hk", &counter("'two'"));
    watched.does_nothing();
    folder.write("a.hk", &counter("'three'")[..40]);
    watched.refuses("does not compile", "two 2");
    folder.write("a.hk", &counter("'three'")[..40]);
    watched.does_nothing();
    folder.write("a.hk", "");
    watched.refuses("empty", "two 3");
    folder.write("a.hk", &counter("'three'").replace("state n", "state m: int = 0\n state n"));
    watched.refuses("`m: int` is new", "two 4");
    fs::remove_file(folder.path("a.hk")).unwrap();
    watched.refuses("not found", "two 5");
    folder.write("draft", &counter("'four'"));
    folder.rename("draft", "a.hk");
    watched.reloads("four 6");
    assert_eq!(watched.counter.status().reloads, 2);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells when a file is closed")]
fn a_file_that_is_still_being_written_is_not_read() {
    let folder = Folder::new();
    folder.write("word.hk", &word("one"));
    folder.write("a.hk", &format!("use word\n{}", counter("word.WORD")));
    let watched = folder.watch("a.hk");
    watched.does_nothing();
    let mut file = File::create(folder.path("word.hk")).unwrap();
    file.write_all(word("half").trim_end().as_bytes()).unwrap();
    watched.does_nothing();
    file.write_all(b" + ' and whole'\n").unwrap();
    drop(file);
    watched.reloads("half and whole 1");
}

#[test]
fn used_files_count_even_before_they_exist() {
    let folder = Folder::new();
    folder.write("a.hk", &counter("'one'"));
    let watched = folder.watch("a.hk");
    folder.write("a.hk", &format!("use lib.deep.word\n{}", counter("word.WORD")));
    watched.refuses("word", "one 1");
    folder.write("lib/deep/word.hk", &word("two"));
    watched.reloads("two 2");
    folder.write("lib/deep/word.hk", &word("three"));
    watched.reloads("three 3");
    folder.write("new/word.hk", &word("four"));
    folder.rename("lib/deep", "old");
    folder.rename("new", "lib/deep");
    watched.reloads("four 4");
    folder.write("lib/deep/word.hk", &word("five"));
    watched.reloads("five 5");
}

#[test]
fn a_link_may_move_and_so_may_its_target() {
    let folder = Folder::new();
    folder.write("releases/1/a.hk", &counter("'one'"));
    folder.write("releases/2/a.hk", &counter("'two'"));
    symlink("releases/1", folder.path("current")).unwrap();
    let watched = folder.watch("current/a.hk");
    symlink("releases/2", folder.path("next")).unwrap();
    folder.rename("next", "current");
    watched.reloads("two 1");
    folder.write("releases/2/a.hk", &counter("'three'"));
    watched.reloads("three 2");
}

#[test]
fn the_watcher_ends_with_its_last_plugin() {
    let folder = Folder::new();
    folder.write("a.hk", &counter("'one'"));
    let Watched { counter, events } = folder.watch("a.hk");
    drop(counter);
    assert_eq!(events.recv_timeout(Duration::from_secs(60)), Err(RecvTimeoutError::Disconnected));
}
