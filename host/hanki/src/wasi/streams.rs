//! WASI streams over the console and over open files. None of them ever has to wait for readiness.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rustix::io::Errno;
use tokio::io::AsyncWrite;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use crate::budget::{Hold, Resource};
use crate::grants::FileError;
use crate::lock;
use crate::owner::Owner;
use crate::sys::disk::{self, HeldOpen, Position};
use crate::sys::{Output, Stream};

/// The most that one read gives, and that one write is asked to bring.
pub(super) const PIECE: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct Console {
    pub owner: Arc<Owner>,
    pub output: Arc<Mutex<Output>>,
    pub stream: Stream,
}

/// A regular file that a guest has open.
pub(super) struct OpenFile {
    pub file: File,
    pub owner: Arc<Owner>,
    pub is_writable: bool,
    pub held: HeldOpen,
    pub _counted: Hold,
}

pub(super) struct FileStream(pub Arc<OpenFile>, pub Position);

impl OpenFile {
    pub fn read(&self, most: u64, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(PIECE as u64) as usize];
        let count = self.file.read_at(&mut bytes, offset)?;
        bytes.truncate(count);
        Ok(bytes)
    }
}

/// A temporary file is removed as soon as it is made, and takes room until it is closed.
impl Drop for OpenFile {
    fn drop(&mut self) {
        if self.is_writable {
            self.owner.budget.give(Resource::Disk, self.held.freed_by_closing(&self.file));
        }
    }
}

/// The error that a native program would get.
pub(super) fn io_error(error: FileError) -> io::Error {
    match error {
        FileError::Denied(_) | FileError::Forbidden | FileError::Guarded => Errno::ACCESS.into(),
        FileError::Exhausted(_) => Errno::DQUOT.into(),
        FileError::Io(error) => error,
    }
}

impl IsTerminal for Console {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Console {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Console {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut output = lock(&self.output);
        output
            .write(&self.owner, self.stream, &bytes)
            .and_then(|()| output.flush())
            .map_err(|stop| StreamError::Trap(stop.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    /// As much as the guest can hold: an unbuffered `print` in Python drops whatever a short write leaves over.
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(self.owner.room().min(1 << 30))
    }
}

impl InputStream for FileStream {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let Position::At(offset) = &mut self.1 else { return Err(StreamError::Closed) };
        let bytes =
            self.0.read(most as u64, *offset).map_err(|error| StreamError::LastOperationFailed(error.into()))?;
        *offset += bytes.len() as u64;
        if bytes.is_empty() && most > 0 { Err(StreamError::Closed) } else { Ok(bytes.into()) }
    }
}

impl OutputStream for FileStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > PIECE {
            return Err(StreamError::trap("a write is larger than `check-write` allowed"));
        }
        let written = disk::write_at(&self.0.owner, &self.0.file, &bytes, self.1);
        written.map_err(|error| StreamError::LastOperationFailed(io_error(error).into()))?;
        if let Position::At(offset) = &mut self.1 {
            *offset += bytes.len() as u64;
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(PIECE)
    }
}

#[async_trait]
impl Pollable for Console {
    async fn ready(&mut self) {}
}

#[async_trait]
impl Pollable for FileStream {
    async fn ready(&mut self) {}
}
