//! `hanki-runner`: what `hanki build --exe` makes an executable of when its program loads no code. Nothing here reaches
//! the Hanki compiler, the commands or the server, so the linker leaves them out.

#![allow(dead_code, reason = "these modules are `hanki`'s, and it needs only a part of each")]

mod options;
mod standalone;
mod status;

use std::process::ExitCode;

use status::{Status, complain};

fn main() -> ExitCode {
    standalone::start(hanki::Host::builder_without_compiler).unwrap_or_else(|| {
        complain("hanki-runner holds no program. Keep it beside hanki, and `hanki build --exe` makes smaller files.");
        Status::Refused.into()
    })
}
