//! Which files code may reach.
//!
//! A path is first resolved, links and all, to decide which grant it falls in. It is then opened through `cap-std`,
//! beneath that grant's directory, so that a link swapped in meanwhile still cannot lead out.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::budget::{Exhausted, Hold, Resource};
use crate::code::default_cache_directory;
use crate::text::describe;
use crate::{Host, text};

const LONGEST_PATH: usize = 4096;
/// Beneath a plugin's home, so that whatever measures, copies or removes that can name all of it.
const LONGEST_AT_HOME: usize = 1024;
/// How many components a path may have, with those of the links on its way.
const MOST_STEPS: usize = 1024;
/// Each grant holds a descriptor, so code that makes grants of its own gets only so many at once.
const MOST_GRANTS: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Files {
    grants: Vec<Arc<Grant>>,
    /// The caches of compiled code, and links to them, which no grant reaches: whoever writes there runs native code.
    forbidden: Vec<PathBuf>,
    is_everything: bool,
    /// Where relative paths start, if not in the working directory. Absolute, with no links.
    home: Option<PathBuf>,
    pub guard: Option<Guard>,
}

/// See [`Builder::guard_files`](crate::Builder::guard_files).
#[derive(Clone)]
pub(crate) struct Guard(pub Arc<dyn Fn(bool) -> bool + Send + Sync>);

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Guard")
    }
}

struct Grant {
    /// Absolute, with no links.
    root: PathBuf,
    /// Absolute, as it was written.
    written: PathBuf,
    /// The root; or where that is a file or does not exist yet, the nearest directory above it that does.
    directory: Arc<Dir>,
    /// The directories between that one and the root, none of which existed when this was granted.
    between: PathBuf,
    is_directory: bool,
    access: Access,
    _descriptor: Option<Hold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Whether a link at the end of a path is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Follow {
    Yes,
    No,
}

/// A path that lies in a grant.
#[derive(Clone)]
pub(crate) struct Place {
    grant: Arc<Grant>,
    /// Absolute, with no links on the way.
    pub path: PathBuf,
    /// It was written with a `/` at its end, so only a directory may have this name.
    pub wants_directory: bool,
    /// Its grant is the plugin's own directory.
    pub is_at_home: bool,
    /// Its grant has a cache beneath it, to which a link that was put on the way meanwhile could lead.
    is_near_cache: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("it is not granted")]
    Denied(Access),
    #[error("the cache of compiled code is never granted")]
    Forbidden,
    /// It ends the call, since a plugin that caught it might take the file for missing.
    #[error("files cannot be reached now")]
    Guarded,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
}

impl FileError {
    /// The whole message. It names only what the code itself wrote, never where a link leads.
    pub fn about(&self, path: &Path) -> String {
        let path = text::excerpt(&path.to_string_lossy(), LONGEST_PATH);
        match self {
            FileError::Denied(Access::Read) => {
                format!("{path}: reading it is not granted; allow it with --allow-read {}", text::quoted(&path))
            }
            FileError::Denied(Access::Write) => {
                format!("{path}: writing it is not granted; allow it with --allow-write {}", text::quoted(&path))
            }
            other => format!("{path}: {other}"),
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, FileError::Io(error) if is_missing(error))
    }
}

impl Files {
    pub fn everything() -> &'static Files {
        static EVERYTHING: LazyLock<Files> = LazyLock::new(|| {
            let grant = Dir::open_ambient_dir("/", ambient_authority()).map(|directory| {
                let (root, written, directory) = ("/".into(), "/".into(), Arc::new(directory));
                Arc::new(Grant {
                    root,
                    written,
                    directory,
                    between: PathBuf::new(),
                    is_directory: true,
                    access: Access::Write,
                    _descriptor: None,
                })
            });
            Files { grants: grant.into_iter().collect(), is_everything: true, ..Files::default() }
        });
        &EVERYTHING
    }

    pub fn is_everything(&self) -> bool {
        self.is_everything
    }

    /// Grants for exactly these paths, each of which has to lie within this.
    pub fn narrowed(&self, read: &[PathBuf], write: &[PathBuf], host: &Host) -> Result<Files, String> {
        let wanted = read.iter().map(|path| (path, Access::Read)).chain(write.iter().map(|path| (path, Access::Write)));
        match read.len() + write.len() {
            0 => return Ok(Files::default()),
            1..=MOST_GRANTS => {}
            _ => return Err(format!("cannot grant more than {MOST_GRANTS} paths")),
        }
        let grant = |(path, access): (&PathBuf, _)| {
            self.grant(path, access, host).map(Arc::new).map_err(|error| format!("cannot grant {}", error.about(path)))
        };
        let caches = default_cache_directory().into_iter().chain(host.0.settings.disk_cache.clone());
        let mut forbidden = Vec::new();
        for cache in caches {
            // Replacing a link on the way would give the cache's name to a directory of the plugin's choosing.
            let found = Files::everything().resolve(&cache, Follow::Yes, |link| forbidden.push(link.to_owned()));
            forbidden.extend(found.ok().flatten());
        }
        let grants = wanted.map(grant).collect::<Result<_, _>>()?;
        Ok(Files { grants, forbidden, is_everything: false, home: self.home.clone(), guard: self.guard.clone() })
    }

    pub fn at_home(self, home: Option<&Path>) -> Result<Files, String> {
        let Some(home) = home else { return Ok(self) };
        let found =
            home.canonicalize().map_err(|error| format!("cannot grant {}", FileError::Io(error).about(home)))?;
        Ok(Files { home: Some(found), ..self })
    }

    pub fn covers(&self, other: &Files) -> bool {
        other
            .grants
            .iter()
            .all(|old| self.grants.iter().any(|new| new.access >= old.access && old.root.starts_with(&new.root)))
    }

    pub fn extend(&mut self, other: &Files) {
        self.grants.extend(other.grants.iter().cloned());
        self.forbidden.extend(other.forbidden.iter().cloned());
        self.is_everything |= other.is_everything;
        self.guard = self.guard.take().or_else(|| other.guard.clone());
    }

    /// Directories that hold the grants, under each name that code may know them by.
    pub fn directories(&self) -> Vec<PathBuf> {
        let names =
            self.grants.iter().flat_map(|grant| [&grant.root, &grant.written].map(|name| (name, grant.is_directory)));
        let mut directories: Vec<PathBuf> = names
            .filter_map(|(name, is_directory)| if is_directory { Some(&**name) } else { name.parent() })
            .map(Into::into)
            .collect();
        directories.sort();
        directories.dedup();
        directories
    }

    /// Finds the grant that a path falls in. Whether a file outside exists makes no difference to the answer.
    pub fn locate(&self, path: &Path, access: Access, follow: Follow) -> Result<Place, FileError> {
        self.place(path, access, if ends_in_slash(path) { Follow::Yes } else { follow })
    }

    fn place(&self, path: &Path, access: Access, follow: Follow) -> Result<Place, FileError> {
        let wants_directory = ends_in_slash(path);
        let path = self.resolve(path, follow, |_| ())?.ok_or(FileError::Denied(access))?;
        let holders = self.grants.iter().filter(|grant| grant.access >= access && path.starts_with(&grant.root));
        let grant = holders.min_by_key(|grant| grant.root.as_os_str().len()).ok_or(FileError::Denied(access))?.clone();
        if self.forbidden.iter().any(|cache| path.starts_with(cache)) {
            return Err(FileError::Forbidden);
        }
        if self.guard.as_ref().is_some_and(|Guard(allows)| !allows(access == Access::Write)) {
            return Err(FileError::Guarded);
        }
        let is_at_home = self.home.as_ref() == Some(&grant.root);
        let is_near_cache = self.forbidden.iter().any(|cache| cache.starts_with(&grant.root));
        let place = Place { grant, path, wants_directory, is_at_home, is_near_cache };
        if access == Access::Write {
            place.check_length(0)?;
        }
        if wants_directory && place.metadata().is_ok_and(|found| !found.is_dir()) {
            return Err(io::Error::from(Errno::NOTDIR).into());
        }
        Ok(place)
    }

    /// As `locate`, for a name that is to be removed, moved or replaced.
    pub fn locate_entry(&self, path: &Path) -> Result<Place, FileError> {
        let place = self.place(path, Access::Write, Follow::No)?;
        if self.forbidden.iter().any(|cache| cache.starts_with(&place.path)) {
            return Err(FileError::Forbidden);
        }
        if place.grant.is_directory && place.path == place.grant.root {
            return Err(
                io::Error::new(io::ErrorKind::ResourceBusy, "a granted directory cannot be moved or removed").into()
            );
        }
        Ok(place)
    }

    fn grant(&self, path: &Path, access: Access, host: &Host) -> Result<Grant, FileError> {
        let place = self.locate(path, access, Follow::Yes)?;
        let is_directory = match place.metadata() {
            Err(error) if is_missing(&error) => false,
            found => found?.is_dir(),
        };
        let (directory, between) =
            if is_directory { (place.open_directory()?, PathBuf::new()) } else { place.above()? };
        // The host's own grants are its business; those that a plugin makes count as its open files.
        let descriptor = (!self.is_everything).then(|| host.0.budget.hold(Resource::Files, 1)).transpose()?;
        let written = std::path::absolute(path)?;
        Ok(Grant { root: place.path, written, directory, between, is_directory, access, _descriptor: descriptor })
    }

    /// The absolute path with no `..` and no links, or `None` if working that out would tell of files outside.
    fn resolve(&self, path: &Path, follow: Follow, mut on_link: impl FnMut(&Path)) -> io::Result<Option<PathBuf>> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() {
            return Err(Errno::NOENT.into());
        } else if bytes.len() > LONGEST_PATH {
            return Err(Errno::NAMETOOLONG.into());
        } else if bytes.contains(&0) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a path cannot hold a NUL"));
        }
        let start = match &self.home {
            _ if path.is_absolute() => PathBuf::from("/"),
            Some(home) => home.clone(),
            None => std::env::current_dir()?,
        };
        // A grant that was written with `..` is known by that spelling too, though it passes outside.
        let whole = start.join(path);
        let mut winding =
            self.grants.iter().filter(|grant| grant.written.components().any(|part| part == Component::ParentDir));
        let shortened = winding.find_map(|grant| Some((grant.root.clone(), whole.strip_prefix(&grant.written).ok()?)));
        let (mut at, mut ahead) =
            shortened.map_or_else(|| (start.clone(), steps(path)), |(root, rest)| (root, steps(rest)));
        let is_inside = |at: &Path| self.grants.iter().any(|grant| at.starts_with(&grant.root));
        // The way to a grant has no links, unless it passes where the code itself may have put one.
        let is_beneath = |at: &Path| self.grants.iter().any(|grant| at != grant.root && at.starts_with(&grant.root));
        let leads_in = |at: &Path| start.starts_with(at) || self.grants.iter().any(|grant| grant.root.starts_with(at));
        for _ in 0..MOST_STEPS {
            let Some(step) = ahead.pop() else { return Ok(Some(at)) };
            if step == ".." {
                if !is_inside(&at) && !leads_in(&at) {
                    return Ok(None);
                }
                at.pop();
                continue;
            }
            at.push(step);
            if (follow == Follow::Yes || !ahead.is_empty())
                && (!leads_in(&at) || is_beneath(&at))
                && let Ok(target) = at.read_link()
            {
                on_link(&at);
                at.pop();
                ahead.extend(steps(&target));
            }
        }
        if is_inside(&at) { Err(Errno::LOOP.into()) } else { Ok(None) }
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// `Path` itself takes no notice of this.
fn ends_in_slash(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

/// The components of a path, last first. The root is the step `/`.
fn steps(path: &Path) -> Vec<OsString> {
    path.components().rev().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().into()).collect()
}

impl Place {
    /// The directory to work in, and the path beneath it.
    pub fn at(&self) -> io::Result<(Arc<Dir>, &Path)> {
        let Grant { root, directory, between, is_directory, .. } = &*self.grant;
        let beneath = self.path.strip_prefix(root).unwrap_or(&self.path);
        let name = Path::new(root.file_name().unwrap_or_default());
        let parent = || step_by_step(directory.clone(), between);
        let (top, path) = match (is_directory, beneath.as_os_str().is_empty()) {
            (true, true) => (directory.clone(), Path::new(".")),
            (true, false) => (directory.clone(), beneath),
            (false, true) => (parent()?, name),
            (false, false) => (open_directory(&*parent()?, name)?, beneath),
        };
        match path.parent().zip(path.file_name()).filter(|_| self.is_near_cache) {
            Some((way, name)) => Ok((step_by_step(top, way)?, name.as_ref())),
            None => Ok((top, path)),
        }
    }

    /// The nearest directory above this that exists, and the steps from there to this one's parent.
    fn above(&self) -> io::Result<(Arc<Dir>, PathBuf)> {
        let Grant { root, directory, between, .. } = &*self.grant;
        let parent = self.path.parent().unwrap_or(&self.path);
        let from = |above: &Path| parent.strip_prefix(above).unwrap_or(parent).to_owned();
        for above in parent.ancestors().take_while(|above| above.starts_with(root)) {
            match (Place { path: above.into(), ..self.clone() }).open_directory() {
                Err(error) if is_missing(&error) => {}
                opened => return Ok((opened?, from(above))),
            }
        }
        Ok((directory.clone(), between.join(from(root.parent().unwrap_or(root)))))
    }

    /// Makes the missing directories that lead to its grant, each through `charged`.
    pub fn make_way(
        &self,
        charged: impl Fn(&dyn Fn() -> io::Result<()>) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let mut above = self.grant.directory.clone();
        for step in &self.grant.between {
            if above.symlink_metadata(step).is_err() {
                charged(&|| above.create_dir(step))?;
            }
            above = open_directory(&above, step.as_ref())?;
        }
        Ok(())
    }

    /// Refuses if moving `source` here would make a path beneath it too long.
    pub fn check_room_for(&self, source: &Place) -> io::Result<()> {
        let gets_longer = !source.is_at_home || self.path.as_os_str().len() > source.path.as_os_str().len();
        if !self.is_at_home || !gets_longer || !source.metadata()?.is_dir() {
            return Ok(());
        }
        let (top, mut pending) = (source.open_directory()?, vec![PathBuf::from(".")]);
        while let Some(directory) = pending.pop() {
            for entry in top.read_dir(&directory)? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                self.check_length(path.as_os_str().len() - 1)?;
                pending.extend(entry.metadata()?.is_dir().then_some(path));
            }
        }
        Ok(())
    }

    fn check_length(&self, more: usize) -> io::Result<()> {
        let beneath = (self.path.as_os_str().len() + more).saturating_sub(self.grant.root.as_os_str().len() + 1);
        if self.is_at_home && beneath > LONGEST_AT_HOME {
            let why = format!("a path in the plugin's directory may have at most {LONGEST_AT_HOME} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidFilename, why));
        }
        Ok(())
    }

    /// Of a link itself, where the path ends in one.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.at().and_then(|(directory, path)| directory.symlink_metadata(path))
    }

    pub fn open_directory(&self) -> io::Result<Arc<Dir>> {
        self.at().and_then(|(directory, path)| open_directory(&directory, path))
    }

    /// Opens a regular file. Opening anything else could block for good, or do something by itself.
    pub fn open(&self, options: &mut OpenOptions) -> io::Result<std::fs::File> {
        let regular = |is_file: bool, is_directory: bool| match (is_file, is_directory) {
            (true, _) => Ok(()),
            (_, true) => Err(io::Error::from(Errno::ISDIR)),
            _ => Err(io::Error::new(io::ErrorKind::Unsupported, "it is not a regular file")),
        };
        let (directory, path) = self.at()?;
        match directory.symlink_metadata(path) {
            Ok(found) => regular(found.is_file(), found.is_dir())?,
            Err(error) if self.wants_directory => return Err(error),
            Err(_) => {}
        }
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let file =
            directory.open_with(path, options.follow(FollowSymlinks::No).custom_flags(flags.bits() as i32))?.into_std();
        file.metadata().and_then(|opened| regular(opened.is_file(), opened.is_dir()))?;
        Ok(file)
    }
}

/// It follows no link, where `cap-std` follows any that stays beneath `top`.
fn step_by_step(top: Arc<Dir>, way: &Path) -> io::Result<Arc<Dir>> {
    way.iter().try_fold(top, |above, step| open_directory(&above, step.as_ref()))
}

fn open_directory(parent: &Dir, path: &Path) -> io::Result<Arc<Dir>> {
    let flags = OFlags::DIRECTORY.bits() as i32;
    let opened =
        parent.open_with(path, OpenOptions::new().read(true).follow(FollowSymlinks::No).custom_flags(flags))?;
    Ok(Arc::new(Dir::from_std_file(opened.into_std())))
}
