//! Holds the manual to the product.

mod codes;
mod examples;

use std::path::PathBuf;

use libtest_mimic::Arguments;

fn main() {
    let trials = codes::trials().into_iter().chain(examples::trials()).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}
