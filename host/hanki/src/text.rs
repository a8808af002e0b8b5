//! Writes values as text for people. What a plugin wrote is made safe for a terminal or a log.

use std::borrow::Cow;
use std::io;

/// How much is kept of a panic's message or of an uncaught throw.
pub(crate) const LONGEST_CAUSE: usize = 16 << 10;

/// Spells out, as `\u{1b}`, every character that could drive a terminal or reorder a line. Tabs and newlines stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { shown.extend(c.escape_unicode()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// The printable start of a text, with its later lines indented so that none can pass for the host's own.
pub(crate) fn excerpt(text: &str, most_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most_bytes)];
    printable(kept).replace('\n', "\n    ") + if kept.len() < text.len() { "…" } else { "" }
}

/// A word as a shell needs it, for a flag that a message offers to be pasted.
pub(crate) fn quoted(word: &str) -> Cow<'_, str> {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-+@%:,".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

/// A size as people write it.
pub(crate) fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    unit.map_or_else(|| format!("{bytes} bytes"), |(shift, name)| format!("{} {name}", bytes >> shift))
}

/// An I/O error without its number.
pub(crate) fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "not found (no such file or directory)".into(),
        _ => error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase(),
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
