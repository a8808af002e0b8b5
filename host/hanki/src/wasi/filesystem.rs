//! `wasi:filesystem`, on Hanki's own grants. A directory descriptor is only a name: it carries no authority, and every
//! path is checked as `hanki:sys/fs` checks it. So a single file can be granted, which preopens cannot express.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::fs::{FileType, Metadata, MetadataExt, OpenOptions, ReadDir};
use rustix::io::Errno;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode as Code;
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode,
    MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use super::streams::{FileStream, OpenFile, PIECE, io_error};
use crate::Fault;
use crate::budget::{self, Hold};
use crate::error::Stop;
use crate::grants::{Access, FileError, Follow, Place};
use crate::module::State;
use crate::sys::disk::{self, HeldOpen, Position};

/// The guest's handles keep the types that `wasmtime-wasi` gave them; the table holds our own under the same numbers.
type Handle = Resource<Descriptor>;

enum Open {
    Directory(PathBuf),
    File(Arc<OpenFile>),
}

struct Listing {
    entries: ReadDir,
    _counted: Hold,
}

pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    types::add_to_linker::<State, HasSelf<State>>(linker, |state| state)?;
    preopens::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl preopens::Host for State {
    /// A C library picks the preopen that is the longest prefix of a path, and takes `.` for all the rest.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        let files = &self.owner.authority().files;
        let absolute = match files.is_everything() {
            true => std::fs::read_dir("/")?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect(),
            false => files.directories(),
        };
        let directories =
            [PathBuf::from(".")].into_iter().chain(absolute.into_iter().filter(|path| path.parent().is_some()));
        let named = directories.filter_map(|path| Some((path.to_str()?.to_owned(), path)));
        named.map(|(name, path)| Ok((self.hand_out(Open::Directory(path))?, name))).collect()
    }
}

impl types::Host for State {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        Ok(error.downcast()?.into())
    }

    fn filesystem_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.wasi().table.get(&error)?.downcast_ref().map(|error| code(error).into()))
    }
}

impl types::HostDescriptor for State {
    fn open_at(
        &mut self,
        at: Handle,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Handle> {
        let (creates, truncates) = (how.contains(OpenFlags::CREATE), how.contains(OpenFlags::TRUNCATE));
        let is_writable = creates || truncates || flags.contains(DescriptorFlags::WRITE);
        let place = self.locate(&at, links, &path, if is_writable { Access::Write } else { Access::Read })?;
        if how.contains(OpenFlags::DIRECTORY) || (!is_writable && place.metadata().is_ok_and(|found| found.is_dir())) {
            place.open_directory()?;
            return Ok(self.hand_out(Open::Directory(place.path))?);
        }
        let counted = self.count_file()?;
        let mut options = OpenOptions::new();
        options
            .read(!is_writable || flags.contains(DescriptorFlags::READ))
            .create_new(creates && how.contains(OpenFlags::EXCLUSIVE));
        let file = if is_writable {
            disk::open_to_write(&self.owner, &place, &mut options, creates).map_err(failed)?
        } else {
            place.open(&mut options)?
        };
        if truncates {
            disk::set_length(&self.owner, &file, 0).map_err(failed)?;
        }
        let open =
            OpenFile { held: HeldOpen::new(&file)?, file, owner: self.owner.clone(), is_writable, _counted: counted };
        Ok(self.hand_out(Open::File(Arc::new(open)))?)
    }

    fn drop(&mut self, handle: Handle) -> wasmtime::Result<()> {
        self.wasi().table.delete(Resource::<Open>::new_own(handle.rep()))?;
        Ok(())
    }

    fn read(&mut self, handle: Handle, most: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let bytes = self.file(&handle, Access::Read)?.read(most, offset)?;
        let is_at_end = bytes.is_empty() && most > 0;
        Ok((bytes, is_at_end))
    }

    fn write(&mut self, handle: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        let (open, bytes) = (self.file(&handle, Access::Write)?, &bytes[..bytes.len().min(16 * PIECE)]);
        disk::write_at(&self.owner, &open.file, bytes, Position::At(offset)).map_err(failed)?;
        Ok(bytes.len() as u64)
    }

    fn read_via_stream(&mut self, handle: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let stream: DynInputStream = Box::new(FileStream(self.file(&handle, Access::Read)?, Position::At(offset)));
        Ok(self.wasi().table.push(stream)?)
    }

    fn write_via_stream(&mut self, handle: Handle, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = Box::new(FileStream(self.file(&handle, Access::Write)?, Position::At(offset)));
        Ok(self.wasi().table.push(stream)?)
    }

    fn append_via_stream(&mut self, handle: Handle) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = Box::new(FileStream(self.file(&handle, Access::Write)?, Position::End));
        Ok(self.wasi().table.push(stream)?)
    }

    fn set_size(&mut self, handle: Handle, size: u64) -> FsResult<()> {
        let open = self.file(&handle, Access::Write)?;
        disk::set_length(&self.owner, &open.file, size).map_err(failed)
    }

    fn advise(&mut self, handle: Handle, _: u64, _: u64, _: Advice) -> FsResult<()> {
        self.file(&handle, Access::Read).map(|_| ())
    }

    fn sync(&mut self, handle: Handle) -> FsResult<()> {
        let file = match self.open(&handle)? {
            Open::File(open) => open.file.try_clone()?,
            Open::Directory(_) => self
                .locate(&handle, PathFlags::empty(), ".", Access::Write)?
                .open_directory()?
                .try_clone()?
                .into_std_file(),
        };
        let counted = self.count_file()?;
        Ok(crate::call::detached(move || (file.sync_all(), counted).0).map_err(FsError::trap)??)
    }

    fn sync_data(&mut self, handle: Handle) -> FsResult<()> {
        self.sync(handle)
    }

    fn get_flags(&mut self, handle: Handle) -> FsResult<DescriptorFlags> {
        Ok(match self.open(&handle)? {
            Open::Directory(_) => DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY,
            Open::File(open) if open.is_writable => DescriptorFlags::READ | DescriptorFlags::WRITE,
            Open::File(_) => DescriptorFlags::READ,
        })
    }

    fn get_type(&mut self, handle: Handle) -> FsResult<DescriptorType> {
        Ok(if matches!(self.open(&handle)?, Open::File(_)) {
            DescriptorType::RegularFile
        } else {
            DescriptorType::Directory
        })
    }

    fn stat(&mut self, handle: Handle) -> FsResult<DescriptorStat> {
        self.metadata(&handle).map(|found| stat(&found))
    }

    fn stat_at(&mut self, at: Handle, links: PathFlags, path: String) -> FsResult<DescriptorStat> {
        Ok(stat(&self.locate(&at, links, &path, Access::Read)?.metadata()?))
    }

    fn metadata_hash(&mut self, handle: Handle) -> FsResult<MetadataHashValue> {
        self.metadata(&handle).map(|found| identity(&found))
    }

    fn metadata_hash_at(&mut self, at: Handle, links: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        Ok(identity(&self.locate(&at, links, &path, Access::Read)?.metadata()?))
    }

    fn is_same_object(&mut self, first: Handle, second: Handle) -> wasmtime::Result<bool> {
        let [first, second] =
            [first, second].map(|handle| self.metadata(&handle).ok().map(|found| (found.dev(), found.ino())));
        Ok(first.is_some() && first == second)
    }

    fn set_times(&mut self, handle: Handle, accessed: NewTimestamp, modified: NewTimestamp) -> FsResult<()> {
        Ok(self.file(&handle, Access::Write)?.file.set_times(times(accessed, modified)?)?)
    }

    fn set_times_at(
        &mut self,
        at: Handle,
        links: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let place = self.locate(&at, links, &path, Access::Write)?;
        let file = match place.metadata()?.is_dir() {
            true => place.open_directory()?.try_clone()?.into_std_file(),
            false => place.open(OpenOptions::new().read(true))?,
        };
        Ok(file.set_times(times(accessed, modified)?)?)
    }

    fn read_directory(&mut self, handle: Handle) -> FsResult<Resource<DirectoryEntryStream>> {
        // `cap-std` holds two descriptors for it.
        let mut counted = self.count_file()?;
        counted.absorb(self.count_file()?);
        let entries =
            self.locate(&handle, PathFlags::SYMLINK_FOLLOW, ".", Access::Read)?.open_directory()?.entries()?;
        Ok(Resource::new_own(self.wasi().table.push(Listing { entries, _counted: counted })?.rep()))
    }

    fn create_directory_at(&mut self, at: Handle, path: String) -> FsResult<()> {
        let path = self.join(&at, &path)?;
        disk::make_directory(&self.owner, &path, false).map_err(failed)
    }

    fn remove_directory_at(&mut self, at: Handle, path: String) -> FsResult<()> {
        let path = self.join(&at, &path)?;
        disk::remove(&self.owner, &path, Some(true)).map_err(failed)
    }

    fn unlink_file_at(&mut self, at: Handle, path: String) -> FsResult<()> {
        let path = self.join(&at, &path)?;
        disk::remove(&self.owner, &path, Some(false)).map_err(failed)
    }

    fn rename_at(&mut self, from: Handle, source: String, to: Handle, target: String) -> FsResult<()> {
        let paths = [self.join(&from, &source)?, self.join(&to, &target)?];
        let [source, target] = paths.map(|path| self.owner.authority().files.locate_entry(&path).map_err(failed));
        disk::rename(&self.owner, &source?, &target?).map_err(failed)
    }

    fn readlink_at(&mut self, at: Handle, path: String) -> FsResult<String> {
        // Where a link leads is told only if that is granted too.
        self.locate(&at, PathFlags::SYMLINK_FOLLOW, &path, Access::Read)?;
        let place = self.locate(&at, PathFlags::empty(), &path, Access::Read)?;
        let target = place.at().and_then(|(directory, path)| directory.read_link_contents(path))?;
        target.into_os_string().into_string().map_err(|_| Code::IllegalByteSequence.into())
    }

    /// A link that a plugin made would be followed by whatever else reads the directory, outside any sandbox.
    fn symlink_at(&mut self, _: Handle, _: String, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }

    fn link_at(&mut self, _: Handle, _: PathFlags, _: String, _: Handle, _: String) -> FsResult<()> {
        Err(Code::NotPermitted.into())
    }
}

impl types::HostDirectoryEntryStream for State {
    fn read_directory_entry(&mut self, listing: Resource<DirectoryEntryStream>) -> FsResult<Option<DirectoryEntry>> {
        let listing = self.wasi().table.get_mut(&Resource::<Listing>::new_borrow(listing.rep()))?;
        let Some(entry) = listing.entries.next().transpose()? else { return Ok(None) };
        Ok(Some(DirectoryEntry {
            type_: kind(entry.file_type()?),
            name: entry.file_name().to_string_lossy().into_owned(),
        }))
    }

    fn drop(&mut self, listing: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.wasi().table.delete(Resource::<Listing>::new_own(listing.rep()))?;
        Ok(())
    }
}

impl State {
    fn hand_out(&mut self, open: Open) -> Result<Handle, wasmtime::component::ResourceTableError> {
        Ok(Handle::new_own(self.wasi().table.push(open)?.rep()))
    }

    fn open(&mut self, handle: &Handle) -> FsResult<&Open> {
        Ok(self.wasi().table.get(&Resource::<Open>::new_borrow(handle.rep()))?)
    }

    fn file(&mut self, handle: &Handle, access: Access) -> FsResult<Arc<OpenFile>> {
        match self.open(handle)? {
            Open::File(open) if open.is_writable || access == Access::Read => Ok(open.clone()),
            Open::File(_) => Err(Code::BadDescriptor.into()),
            Open::Directory(_) => Err(Code::IsDirectory.into()),
        }
    }

    fn join(&mut self, at: &Handle, path: &str) -> FsResult<PathBuf> {
        match self.open(at)? {
            Open::Directory(directory) => Ok(directory.join(Path::new(path))),
            Open::File(_) => Err(Code::NotDirectory.into()),
        }
    }

    fn locate(&mut self, at: &Handle, links: PathFlags, path: &str, access: Access) -> FsResult<Place> {
        // A preopen may be a link itself, as the root of a grant can be.
        let follow = if links.contains(PathFlags::SYMLINK_FOLLOW) || path == "." { Follow::Yes } else { Follow::No };
        let path = self.join(at, path)?;
        self.owner.authority().files.locate(&path, access, follow).map_err(failed)
    }

    fn metadata(&mut self, handle: &Handle) -> FsResult<Metadata> {
        Ok(match self.open(handle)? {
            Open::File(open) => Metadata::from_file(&open.file)?,
            Open::Directory(_) => self.locate(handle, PathFlags::SYMLINK_FOLLOW, ".", Access::Read)?.metadata()?,
        })
    }

    fn count_file(&self) -> FsResult<Hold> {
        self.owner.budget.hold(budget::Resource::Files, 1).map_err(|_| Code::InsufficientMemory.into())
    }
}

fn failed(error: FileError) -> FsError {
    match error {
        FileError::Guarded => FsError::trap(Stop::from(Fault::Overloaded)),
        other => code(&io_error(other)).into(),
    }
}

fn code(error: &io::Error) -> Code {
    if Errno::from_io_error(error) == Some(Errno::DQUOT) { Code::Quota } else { error.into() }
}

fn kind(found: FileType) -> DescriptorType {
    match found {
        _ if found.is_file() => DescriptorType::RegularFile,
        _ if found.is_dir() => DescriptorType::Directory,
        _ if found.is_symlink() => DescriptorType::SymbolicLink,
        _ => DescriptorType::Unknown,
    }
}

fn stat(found: &Metadata) -> DescriptorStat {
    let time = |seconds: i64, nanoseconds: i64| {
        Some(types::Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanoseconds as u32 })
    };
    DescriptorStat {
        type_: kind(found.file_type()),
        link_count: found.nlink(),
        size: found.len(),
        data_access_timestamp: time(found.atime(), found.atime_nsec()),
        data_modification_timestamp: time(found.mtime(), found.mtime_nsec()),
        status_change_timestamp: time(found.ctime(), found.ctime_nsec()),
    }
}

fn identity(found: &Metadata) -> MetadataHashValue {
    MetadataHashValue { lower: found.ino(), upper: found.dev() }
}

fn times(accessed: NewTimestamp, modified: NewTimestamp) -> FsResult<std::fs::FileTimes> {
    let time = |new| match new {
        NewTimestamp::NoChange => Ok(None),
        NewTimestamp::Now => Ok(Some(SystemTime::now())),
        NewTimestamp::Timestamp(at) => {
            let since = Duration::from_secs(at.seconds).checked_add(Duration::from_nanos(at.nanoseconds.into()));
            since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since)).map(Some).ok_or(Code::Overflow)
        }
    };
    let times = time(accessed)?.into_iter().fold(std::fs::FileTimes::new(), std::fs::FileTimes::set_accessed);
    Ok(time(modified)?.into_iter().fold(times, std::fs::FileTimes::set_modified))
}
