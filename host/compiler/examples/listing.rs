//! Prints the compiler's low-level form of a file: `cargo run --example listing FILE [FUNCTION…]`.

#![allow(clippy::disallowed_methods, reason = "only the compiler itself is free of I/O")]

use hanki_compiler::{BuildOptions, NoSources, Purpose, Source, Target};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let path = args.next().ok_or("name a .hk file, then any of its functions")?;
    let target = Target::Hosted { typed: args.collect(), wire: Vec::new(), main: true };
    let source = Source::new(&path, std::fs::read_to_string(&path)?);
    match hanki_compiler::check(source, &NoSources, Purpose::Module)
        .and_then(|checked| checked.listing(&BuildOptions { target, ..Default::default() }))
    {
        Ok(listing) => print!("{listing}"),
        Err(diagnostics) => eprintln!("{diagnostics}"),
    }
    Ok(())
}
