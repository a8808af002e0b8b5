//! `hanki:sys/fs`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::OpenOptions;

use super::wit::fs::FsError;
use super::{Context, Imports, disk};
use crate::call;
use crate::error::Stop;
use crate::grants::{Access, FileError, Follow};
use crate::module::State;

/// Reads go in pieces of this size, with a look at the deadline between them. A larger write gets another thread.
const PIECE: u64 = 4 << 20;

/// What an operation fails with: an error for the guest to catch, or the end of its call.
enum Failure {
    File(FileError),
    Stop(Stop),
}

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("read", |store, (path,): (String,)| answer(&path, read_text(store.data(), path.as_ref())))?;
    imports.slow("read-bytes", |store, (path,): (String,)| answer(&path, read(store.data(), path.as_ref())))?;
    imports.slow("write", |store, (path, data): (String, _)| answer(&path, put(store, &path, data, false)))?;
    imports.slow("append", |store, (path, data): (String, _)| answer(&path, put(store, &path, data, true)))?;
    imports.slow("list", |store, (path,): (String,)| answer(&path, list(store.data(), path.as_ref())))?;
    imports.slow("exists", |store, (path,): (String,)| {
        let place = store.data().owner.authority().files.locate(path.as_ref(), Access::Read, Follow::Yes);
        match place.and_then(|place| Ok(place.metadata()?)) {
            Err(error) if error.is_not_found() => answer(&path, Ok::<_, Failure>(false)),
            found => answer(&path, found.map(|_| true)),
        }
    })?;
    imports.slow("remove", |store, (path,): (String,)| {
        answer(&path, disk::remove(&store.data().owner, path.as_ref(), None))
    })?;
    imports.slow("rename", |store, (source, target): (String, String)| {
        let owner = &store.data().owner;
        match [&source, &target].map(|path| owner.authority().files.locate_entry(path.as_ref())) {
            [Ok(from), Ok(to)] => answer(&format!("{source} to {target}"), disk::rename(owner, &from, &to)),
            [Err(error), _] => answer(&source, Err(error)),
            [_, Err(error)] => answer(&target, Err(error)),
        }
    })?;
    imports.slow("make-dir", |store, (path,): (String,)| {
        answer(&path, disk::make_directory(&store.data().owner, path.as_ref(), true))
    })
}

fn answer<T>(path: &str, outcome: Result<T, impl Into<Failure>>) -> Result<(Result<T, FsError>,), Stop> {
    let error = match outcome.map_err(Into::into) {
        Ok(value) => return Ok((Ok(value),)),
        Err(Failure::Stop(stop)) => return Err(stop),
        Err(Failure::File(error)) => error,
    };
    let kind = match &error {
        FileError::Denied(_) | FileError::Forbidden => FsError::Denied,
        FileError::Guarded => return Err(crate::Fault::Overloaded.into()),
        FileError::Exhausted(_) => FsError::QuotaExceeded,
        FileError::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => FsError::Denied,
        error if error.is_not_found() => FsError::NotFound,
        FileError::Io(_) => FsError::Failed,
    };
    Ok((Err(kind(error.about(path.as_ref()))),))
}

fn read(state: &State, path: &Path) -> Result<Vec<u8>, Failure> {
    let file = match &state.owner.authority().files {
        // With the user's whole authority, devices and pipes open too.
        files if files.is_everything() => File::open(path)?,
        files => files.locate(path, Access::Read, Follow::Yes)?.open(OpenOptions::new().read(true))?,
    };
    let (mut buffer, expected) = (state.buffer(), file.metadata()?.len());
    buffer.grow_to(expected)?;
    let mut bytes = Vec::with_capacity(expected as usize + 1);
    // A file can grow meanwhile, and some give no length at all.
    while (&file).take(PIECE).read_to_end(&mut bytes)? as u64 == PIECE {
        buffer.grow_to(expected.max(bytes.len() as u64))?;
        call::check()?;
    }
    Ok(bytes)
}

fn read_text(state: &State, path: &Path) -> Result<String, Failure> {
    let not_text = |_| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; use `fs.read_bytes!`");
    let mut text = String::from_utf8(read(state, path)?).map_err(not_text)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// The end of a call never leaves a write half done: one that outlasts its call goes on without it.
fn put(store: &Context, path: &str, data: Vec<u8>, appends: bool) -> Result<(), Failure> {
    let owner = &store.data().owner;
    if data.len() as u64 <= PIECE {
        return Ok(disk::put(owner, path.as_ref(), &data, appends)?);
    }
    let (owner, path, mut buffer) = (owner.clone(), path.to_owned(), store.data().buffer());
    buffer.grow_to(data.len() as u64)?;
    Ok(call::detached(move || {
        let _held = buffer;
        disk::put(&owner, path.as_ref(), &data, appends)
    })??)
}

fn list(state: &State, path: &Path) -> Result<Vec<String>, Failure> {
    let directory = state.owner.authority().files.locate(path, Access::Read, Follow::Yes)?.open_directory()?;
    // No write's draft is there meanwhile.
    let _measuring = state.owner.budget.measuring();
    let (mut names, mut buffer, mut size) = (Vec::new(), state.buffer(), 0);
    for entry in directory.entries()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        size += (name.len() + size_of::<String>()) as u64;
        buffer.grow_to(size)?;
        call::check()?;
        names.push(name);
    }
    names.sort_unstable();
    Ok(names)
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Failure {
        Failure::File(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::File(error.into())
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Failure {
        Failure::Stop(stop)
    }
}
