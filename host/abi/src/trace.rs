//! Turns the code offsets of a trap into its cause and a `file:line` trace.

use serde::{Deserialize, Serialize};

/// The component's custom section that holds a [`Table`].
pub const SECTION: &str = "hanki.trace.v1";
/// The name of the core module whose frames a [`Table`] describes. Frames of other modules are glue.
pub const MODULE_NAME: &str = "hanki";
/// The cause of a trap that means that memory could not grow.
pub const OUT_OF_MEMORY: &str = "out of memory";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Files, function names and causes, which the rest refer to by position.
    pub texts: Vec<String>,
    pub sites: Vec<Site>,
    /// Sorted by function, then offset. A point holds until the next one in its function.
    pub points: Vec<Point>,
}

/// A line of the user's source. The standard library has none: its faults belong to the line that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub function: u32,
    pub file: u32,
    pub line: u32,
    /// The call that this code was inlined into; always an earlier site.
    pub caller: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub function_index: u32,
    /// From the start of the function's body, locals included.
    pub offset: u32,
    pub site: Option<u32>,
    /// Why code here traps, if it does so on purpose.
    pub cause: Option<u32>,
}

/// One line of a trace. Its texts are the plugin author's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl Table {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("a table holds only numbers and text")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Table> {
        postcard::from_bytes(bytes).ok()
    }

    /// Why the code at that place traps, such as `overflow` or `panic: no rows`.
    pub fn cause(&self, function_index: u32, offset: u32) -> Option<&str> {
        self.text(self.point(function_index, offset)?.cause?)
    }

    /// The source lines of one WebAssembly frame, innermost first: several where calls were inlined.
    pub fn frames(&self, function_index: u32, offset: u32) -> impl Iterator<Item = Frame<'_>> {
        let first = self.point(function_index, offset).and_then(|point| point.site);
        // Only earlier sites are followed, so that a forged table cannot loop.
        std::iter::successors(first, |&at| self.sites.get(at as usize)?.caller.filter(|&caller| caller < at)).map_while(
            |at| {
                let site = self.sites.get(at as usize)?;
                Some(Frame { function: self.text(site.function)?, file: self.text(site.file)?, line: site.line })
            },
        )
    }

    fn point(&self, function_index: u32, offset: u32) -> Option<&Point> {
        let after = self.points.partition_point(|p| (p.function_index, p.offset) <= (function_index, offset));
        self.points[..after].last().filter(|point| point.function_index == function_index)
    }

    fn text(&self, index: u32) -> Option<&str> {
        self.texts.get(index as usize).map(String::as_str)
    }
}
