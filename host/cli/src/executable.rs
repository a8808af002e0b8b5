//! Making the executable of `hanki build --exe`. `standalone.rs` describes it, and starts it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hanki::abi::describe::Import;
use hanki::{Origin, abi};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, U16, U64};

use crate::standalone::{OFFSET_BYTES, Terms, mark};

/// The interfaces of `hanki:plugin` through which no code can be loaded or evaluated.
const INERT: [&str; 4] = ["actors@", "faults@", "handles@", "state@"];
/// Linkers put the table of segments at the start of a file, well within this.
const HEADER_BYTES: u64 = 64 << 10;

pub fn make(component: Vec<u8>, terms: &Terms) -> Result<Vec<u8>> {
    let (host, origin) = (hanki::Host::new()?, Origin::bytes(&terms.name, component));
    let abi::Description { imports, externs, .. } = hanki::describe(&host, origin.clone(), &[])?;
    let code = host.program().precompile_program(origin)?;
    if let Some(unmet) = externs.first() {
        bail!("{} needs `extern {}`, and an executable has no host to provide it", terms.name, unmet.name);
    }
    terms.sandbox.check_names(&host)?;

    let own = std::env::current_exe().and_then(|path| path.canonicalize()).context("cannot find this executable")?;
    let lean = || image(&own.with_file_name("hanki-runner")).ok().filter(|_| !imports.iter().any(needs_compiler));
    let (mut file, offset_at) = match lean() {
        Some(image) => image,
        None => image(&own).with_context(|| format!("cannot copy {}", own.display()))?,
    };
    let offset = file.len() as u64;
    file[offset_at..][..OFFSET_BYTES].copy_from_slice(&offset.to_le_bytes());
    serde_json::to_writer(&mut file, terms).context("cannot keep the grants")?;
    file.push(b'\n');
    file.extend(code);
    Ok(file)
}

fn needs_compiler(import: &Import) -> bool {
    import.name.strip_prefix("hanki:plugin/").is_some_and(|own| !INERT.iter().any(|inert| own.starts_with(inert)))
}

/// An executable of this build without its symbols and debugging information, and where its mark's offset goes.
fn image(path: &Path) -> Result<(Vec<u8>, usize)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    (&mut file).take(HEADER_BYTES).read_to_end(&mut bytes)?;
    let loaded = drop_sections(&mut bytes).unwrap_or(u64::MAX);
    file.take(loaded.saturating_sub(HEADER_BYTES)).read_to_end(&mut bytes)?;
    let mark = mark();
    match Vec::from_iter(memchr::memmem::find_iter(&bytes, &mark))[..] {
        [at] => Ok((bytes, at + mark.len() - OFFSET_BYTES)),
        _ => bail!("it is not this build of Hanki"),
    }
}

/// Makes an ELF file forget its sections, which running it never needs, and gives the length of all that it does need.
fn drop_sections(start: &mut [u8]) -> Option<u64> {
    let header = FileHeader64::<Endianness>::parse(&*start).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, &*start).ok()?.iter().map(|segment| segment.file_range(endian));
    let end = segments.map(|(offset, size)| offset + size).max()?;
    let (header, _) = object::from_bytes_mut::<FileHeader64<Endianness>>(start).ok()?;
    (header.e_shoff, header.e_shnum, header.e_shstrndx) =
        (U64::new(endian, 0), U16::new(endian, 0), U16::new(endian, object::elf::SHN_UNDEF));
    Some(end)
}
