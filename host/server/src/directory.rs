//! The data directory.
//!
//! | Name | Holds |
//! |---|---|
//! | `store.sqlite` | tenants, components and actors, unless a cluster has them |
//! | `admin-token` | the admin's token, if it was not given |
//! | `files/ID` | a tenant's private directory |
//! | `files/volumes` | in a cluster, what names `files` to the other servers |
//! | `cache/ID` | machine code, which is made again if it is missing |
//!
//! No name in it comes from a request.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use hanki::Limits;

use crate::storage::Sqlite;
use crate::token;

pub(crate) const ADMIN_TOKEN: &str = "admin-token";
pub(crate) const FILES: &str = "files";
/// A process that was just killed may take this long to let go of its lock.
const DYING: Duration = Duration::from_millis(500);
/// A backup goes over the files until it finds no new one, or this often.
const PASSES: usize = 4;

/// Makes the directory if it is missing, and locks it for as long as the file is open.
pub(crate) fn claim(data: &Path, name: &str) -> io::Result<File> {
    let about = |error: io::Error| io::Error::new(error.kind(), format!("cannot use {}: {error}", data.display()));
    make(data).map_err(about)?;
    let (file, started) = (private_file().create(true).open(data.join(name)).map_err(about)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if started.elapsed() < DYING => std::thread::sleep(DYING / 50),
            Err(TryLockError::WouldBlock) => {
                return Err(about(io::Error::new(io::ErrorKind::ResourceBusy, "it is in use by another server")));
            }
            Err(TryLockError::Error(error)) => return Err(about(error)),
        }
    }
}

/// The token in the directory's private file, which is made if it is missing.
pub fn admin_token(data: &Path) -> io::Result<String> {
    let path = data.join(ADMIN_TOKEN);
    make(data)?;
    match fs::read_to_string(&path) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim_start_matches('\u{feff}').trim().into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => {
            let token = token::make();
            publish(&path, format!("{token}\n").as_bytes(), true)?;
            tracing::info!(path = %path.display(), "made the admin's token");
            Ok(token)
        }
    }
}

/// Copies a data directory, which a server may be using, to a new one that a server can start on. The store is copied
/// as it is at one moment, and tenants' files one by one.
pub fn back_up(data: &Path, target: &Path) -> io::Result<()> {
    if !Sqlite::exists(data) {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("{} holds no server's store", data.display())));
    } else if target.symlink_metadata().is_ok() {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, format!("{} is there already", target.display())));
    }
    let target = std::path::absolute(target)?;
    let draft = target.with_file_name(format!("unfinished-backup-{:08x}", rand::random::<u32>()));
    let copied = make(&draft).and_then(|()| {
        if draft.canonicalize()?.starts_with(data.canonicalize()?.join(FILES)) {
            return Err(io::Error::other("a backup cannot go among the tenants' files"));
        }
        Sqlite::back_up(data, &draft)?;
        let has_found_more = Cell::new(true);
        let copy = |path: &Path, found: &fs::Metadata| {
            let to = draft.join(path.strip_prefix(data).expect("it was found there"));
            match to.symlink_metadata() {
                Ok(there) if there.is_dir() || !found.is_dir() => return Ok(()),
                // What is beneath must not be written through a link that had this name before.
                Ok(_) => fs::remove_file(&to)?,
                Err(_) => {}
            }
            has_found_more.set(true);
            if found.is_dir() {
                make(&to)
            } else if found.is_symlink() {
                std::os::unix::fs::symlink(path.read_link()?, to)
            } else {
                // A tenant may put a link in a file's place at any moment.
                let flags = (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits().cast_signed();
                let mut from = File::options().read(true).custom_flags(flags).open(path)?;
                if !from.metadata()?.is_file() {
                    return Ok(());
                }
                let mut to = private_file().create_new(true).open(to)?;
                io::copy(&mut from, &mut to).and_then(|_| to.sync_all())
            }
        };
        // What is renamed during one pass may be seen under neither name.
        for _ in (0..PASSES).take_while(|_| has_found_more.take()) {
            [ADMIN_TOKEN, FILES].iter().try_for_each(|name| walk(&data.join(name), copy))?;
        }
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &target)
    });
    copied.inspect_err(|_| _ = fs::remove_dir_all(&draft))
}

pub(crate) fn home(data: &Path, tenant: u64) -> PathBuf {
    data.join(FILES).join(format!("{tenant:016x}"))
}

/// What is in a tenant's directory counts as. The drafts of writes that were cut short before `started` are removed.
pub(crate) fn size_within(home: &Path, started: SystemTime) -> io::Result<u64> {
    let mut total = 0u64;
    walk(home, |path, found| {
        if found.is_file() && hanki::is_draft(path) && found.modified()? < started {
            return fs::remove_file(path);
        }
        total += Limits::ENTRY_BYTES + if found.is_dir() { 0 } else { found.len() };
        Ok(())
    })?;
    Ok(total.saturating_sub(Limits::ENTRY_BYTES))
}

pub(crate) fn make(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

/// Writes a file under another name first, so that no reader sees half of it.
pub(crate) fn publish(path: &Path, bytes: &[u8], is_synced: bool) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    is_synced.then(|| draft.as_file().sync_all()).transpose()?;
    Ok(draft.persist(path).map(drop)?)
}

/// Visits a tree from the top, following no link. What goes meanwhile is passed over.
fn walk(top: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> io::Result<()>) -> io::Result<()> {
    let mut entries = walkdir::WalkDir::new(top).follow_root_links(false).into_iter();
    while let Some(entry) = entries.next() {
        let visited = entry.map_err(io::Error::from).and_then(|entry| {
            let found = entry.metadata();
            // A link may have taken a directory's place since it was listed.
            if entry.file_type().is_dir() && !found.as_ref().is_ok_and(fs::Metadata::is_dir) {
                entries.skip_current_dir();
            }
            visit(entry.path(), &found?)
        });
        visited.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
