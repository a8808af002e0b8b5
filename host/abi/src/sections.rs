//! Finds Hanki's custom sections in a component.

use wasmparser::{BinaryReader, BinaryReaderError};

use crate::{MANIFEST_SECTION, trace};

/// The sections of the outermost component. Those of a component nested in it describe something else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sections<'a> {
    pub manifest: Option<&'a [u8]>,
    /// The name of a manifest section of another schema, such as `hanki.meta.v2`.
    pub other_manifest: Option<&'a str>,
    pub trace: Option<&'a [u8]>,
}

impl<'a> Sections<'a> {
    pub fn of(component: &'a [u8]) -> Result<Sections<'a>, BinaryReaderError> {
        let mut sections = Sections::default();
        let mut reader = BinaryReader::new(component, 0);
        reader.read_bytes(8)?;
        while !reader.eof() {
            let (id, mut section) = (reader.read_u8()?, reader.read_reader()?);
            if id != 0 {
                continue;
            }
            let (name, content) = (section.read_string()?, section.read_bytes(section.bytes_remaining())?);
            match name {
                MANIFEST_SECTION => sections.manifest = Some(content),
                trace::SECTION => sections.trace = Some(content),
                _ if name.starts_with("hanki.meta.") => sections.other_manifest = Some(name),
                _ => {}
            }
        }
        Ok(sections)
    }
}
