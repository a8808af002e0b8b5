//! Changes to files, within the grants and the disk limit. Hanki's own imports and WASI both make them here.
//!
//! Growth is charged before anything is touched, so a refused change destroys nothing.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;

use cap_std::fs::{Metadata, OpenOptions};
use rustix::io::Errno;

use crate::budget::Resource;
use crate::grants::{Access, FileError, Follow, Place};
use crate::lock;
use crate::owner::Owner;

const DRAFT: &str = ".draft-";
const ENTRY_BYTES: u64 = crate::Limits::ENTRY_BYTES;

/// The inodes of the files that guests hold open. Removing one of those frees no space.
static HELD_OPEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Where in a file bytes go.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    At(u64),
    End,
}

/// Marks a file as held open while it lives.
pub(crate) struct HeldOpen(u64);

impl HeldOpen {
    pub fn new(file: &File) -> io::Result<HeldOpen> {
        let inode = file.metadata()?.ino();
        lock(&HELD_OPEN).push(inode);
        Ok(HeldOpen(inode))
    }

    /// What closing the file gives back: its room, if it was removed while open and nobody else holds it.
    pub fn freed_by_closing(&self, file: &File) -> u64 {
        let is_last = || lock(&HELD_OPEN).iter().filter(|&&inode| inode == self.0).count() == 1;
        let removed = file.metadata().ok().filter(|found| found.nlink() == 0 && is_last());
        removed.map_or(0, |found| ENTRY_BYTES + occupied(found.len(), found.blocks()))
    }
}

impl Drop for HeldOpen {
    fn drop(&mut self) {
        let mut held = lock(&HELD_OPEN);
        if let Some(at) = held.iter().position(|&inode| inode == self.0) {
            held.swap_remove(at);
        }
    }
}

/// Replaces a file's content, or adds to it. The file is made if missing.
pub(crate) fn put(owner: &Owner, path: &Path, data: &[u8], appends: bool) -> Result<(), FileError> {
    if owner.terms.is_trusted && owner.terms.limits.disk == u64::MAX {
        // With the user's whole authority, devices and pipes open too.
        let mut file = File::options().create(true).write(true).append(appends).truncate(!appends).open(path)?;
        return Ok(io::Write::write_all(&mut file, data)?);
    }
    let place = owner.authority().files.locate(path, Access::Write, Follow::Yes)?;
    let _measuring = owner.budget.measuring();
    let found = place.metadata().ok();
    if !appends && place.is_at_home && !place.wants_directory && found.as_ref().is_none_or(is_replaceable) {
        return replace(owner, &place, data, found.as_ref());
    }
    let old = found.map(|found| found.len());
    let new = data.len() as u64 + if appends { old.unwrap_or(0) } else { 0 };
    charged(owner, old.map_or(ENTRY_BYTES + new, |old| new.saturating_sub(old)), || {
        let mut file = place.open(OpenOptions::new().create(true).write(true).append(appends))?;
        io::Write::write_all(&mut file, data)?;
        if !appends && old.is_some_and(|old| old > new) { shrink(owner, &file, new) } else { Ok(()) }
    })
}

/// Whether that is the name of a write's draft under a [home](crate::Builder::home). One stays if its process is killed.
pub fn is_draft(path: &Path) -> bool {
    let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(DRAFT));
    number.is_some_and(|number| number.len() == 16 && number.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

fn is_replaceable(found: &Metadata) -> bool {
    found.is_file() && cap_std::fs::MetadataExt::nlink(found) == 1 && !found.permissions().readonly()
}

/// Writes a draft and renames it, so that no other call, full disk or killed process leaves half of the content.
/// Elsewhere than at home a file has an owner and watchers that would not follow.
fn replace(owner: &Owner, place: &Place, data: &[u8], old: Option<&Metadata>) -> Result<(), FileError> {
    let ((directory, path), new) = (place.at()?, ENTRY_BYTES + data.len() as u64);
    let draft = path.with_file_name(format!("{DRAFT}{:016x}", rand::random::<u64>()));
    // A file system that compresses frees less than the length, but writing as much again is no growth.
    let rewritten = ENTRY_BYTES + old.map_or(0, Metadata::len).min(data.len() as u64);
    let freed = old.map(freed).filter(|&freed| freed > 0).map_or(0, |freed| freed.max(rewritten));
    let growth = new.saturating_sub(freed);
    owner.budget.take(Resource::Disk, growth)?;
    let written = directory.create(&draft).and_then(|mut file| {
        old.map(|old| file.set_permissions(old.permissions())).transpose()?;
        io::Write::write_all(&mut file, data)?;
        directory.rename(&draft, &directory, path)
    });
    let written = written.inspect_err(|_| _ = directory.remove_file(&draft));
    owner.budget.give(Resource::Disk, if written.is_ok() { freed.saturating_sub(new) } else { growth });
    Ok(written?)
}

/// Opens a file for writing, making it if `creates` and it is missing.
pub(crate) fn open_to_write(
    owner: &Owner,
    place: &Place,
    options: &mut OpenOptions,
    creates: bool,
) -> Result<File, FileError> {
    let _measuring = owner.budget.measuring();
    charged(owner, if creates && place.metadata().is_err() { ENTRY_BYTES } else { 0 }, || {
        place.open(options.write(true).create(creates))
    })
}

pub(crate) fn write_at(owner: &Owner, file: &File, data: &[u8], position: Position) -> Result<(), FileError> {
    let _measuring = owner.budget.measuring();
    let old = file.metadata()?.len();
    let start = if let Position::At(offset) = position { offset } else { old };
    let end = if data.is_empty() { 0 } else { start.saturating_add(data.len() as u64) };
    charged(owner, end.saturating_sub(old), || file.write_all_at(data, start))
}

pub(crate) fn set_length(owner: &Owner, file: &File, new: u64) -> Result<(), FileError> {
    let _measuring = owner.budget.measuring();
    match new.checked_sub(file.metadata()?.len()) {
        Some(growth) => charged(owner, growth, || file.set_len(new)),
        None => Ok(shrink(owner, file, new)?),
    }
}

/// Makes one directory, or with `parents`, all that are missing.
pub(crate) fn make_directory(owner: &Owner, path: &Path, parents: bool) -> Result<(), FileError> {
    let files = &owner.authority().files;
    let place = files.locate(path, Access::Write, Follow::Yes)?;
    // The directories are found by their whole paths, which may be too long though `path` is not.
    files.locate(&place.path, Access::Write, Follow::No)?;
    let _measuring = owner.budget.measuring();
    if parents {
        place.make_way(|create| charged(owner, ENTRY_BYTES, create))?;
    }
    let upwards = place.path.ancestors().map_while(|above| files.locate(above, Access::Write, Follow::No).ok());
    let missing: Vec<Place> = match parents {
        true => upwards.take_while(|above| !above.metadata().is_ok_and(|found| found.is_dir())).collect(),
        false => vec![place.clone()],
    };
    let create = |place: &Place| place.at().and_then(|(directory, path)| directory.create_dir(path));
    charged(owner, ENTRY_BYTES * missing.len() as u64, || missing.iter().rev().try_for_each(create))
}

/// Removes a file, a link or an empty directory. `is_directory` says which it has to be, if that matters.
pub(crate) fn remove(owner: &Owner, path: &Path, is_directory: Option<bool>) -> Result<(), FileError> {
    let place = owner.authority().files.locate_entry(path)?;
    let _measuring = owner.budget.measuring();
    let (found, (directory, path)) = (place.metadata()?, place.at()?);
    if is_directory.unwrap_or(found.is_dir()) { directory.remove_dir(path) } else { directory.remove_file(path) }?;
    owner.budget.give(Resource::Disk, freed(&found));
    Ok(())
}

pub(crate) fn rename(owner: &Owner, source: &Place, target: &Place) -> Result<(), FileError> {
    let _measuring = owner.budget.measuring();
    if target.wants_directory && !source.metadata()?.is_dir() {
        return Err(io::Error::from(Errno::NOTDIR).into());
    }
    target.check_room_for(source)?;
    let replaced = target.metadata().ok().filter(|_| source.path != target.path);
    let ((from, source), (to, target)) = (source.at()?, target.at()?);
    from.rename(source, &to, target)?;
    owner.budget.give(Resource::Disk, replaced.as_ref().map_or(0, freed));
    Ok(())
}

/// The charge stands even if the change fails part way, unless the failure shows that nothing was written.
fn charged<R>(owner: &Owner, bytes: u64, change: impl FnOnce() -> io::Result<R>) -> Result<R, FileError> {
    owner.budget.take(Resource::Disk, bytes)?;
    let outcome = change();
    if outcome
        .as_ref()
        .is_err_and(|error| !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    {
        owner.budget.give(Resource::Disk, bytes);
    }
    Ok(outcome?)
}

fn shrink(owner: &Owner, file: &File, new: u64) -> io::Result<()> {
    let old = file.metadata()?;
    file.set_len(new)?;
    owner.budget.give(Resource::Disk, occupied(old.len(), old.blocks()).saturating_sub(new));
    Ok(())
}

/// A file with holes takes less than its length.
fn occupied(length: u64, blocks: u64) -> u64 {
    length.min(blocks * 512)
}

/// What is given back when this name goes.
fn freed(found: &Metadata) -> u64 {
    use cap_std::fs::MetadataExt;
    if found.is_dir() {
        ENTRY_BYTES
    } else if found.nlink() > 1 || lock(&HELD_OPEN).contains(&found.ino()) {
        0
    } else {
        ENTRY_BYTES + occupied(found.len(), found.blocks())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_removed_while_open_gives_its_room_back_at_the_last_close() {
        let (file, name) = tempfile::NamedTempFile::new().unwrap().into_parts();
        file.write_all_at(&[1; 10_000], 0).unwrap();
        let first = HeldOpen::new(&file).unwrap();
        assert_eq!(first.freed_by_closing(&file), 0);
        let second = HeldOpen::new(&file).unwrap();
        name.close().unwrap();
        assert_eq!(first.freed_by_closing(&file), 0);
        drop(first);
        assert_eq!(second.freed_by_closing(&file), 4096 + 10_000);
    }
}
