//! Write a Hanki plugin in Rust.
//!
//! 1. Get the host's trait as WIT: `hanki wit host.hk Ranker > ranker.wit`.
//! 2. In a `cdylib` crate, name that file in [`implement!`], implement `Guest`, and `export!` the type.
//! 3. Build for `wasm32-unknown-unknown`, and wrap the result: `hanki build ranker.wasm -o plugin.wasm`.
//!
//! That target's standard library has no console, files or network, so [`sys`] has them, under the plugin's grants.
//! `examples/ranker.rs` is a whole plugin, and `examples/tally.rs` is an [`Actor`].

#[doc(hidden)]
pub mod actor;

#[doc(hidden)]
pub use wit_bindgen;

pub use actor::Actor;
pub use bindings::hanki::sys;

mod bindings {
    wit_bindgen::generate!({ path: "../../wit/sys.wit", world: "sys" });
}

mod faults {
    wit_bindgen::generate!({
        inline: "package hanki:sdk; world faults { import hanki:plugin/faults@1.0.0; }",
        path: "../../wit/plugin.wit",
        generate_all,
    });
}

/// Declares the trait `Guest`, the types and the imports of a WIT world, and the macro `export!`.
/// The path is relative to the crate's `Cargo.toml`.
#[macro_export]
macro_rules! implement {
    ($path:literal $(, $world:literal)?) => {
        $crate::wit_bindgen::generate!({
            path: $path,
            $(world: $world,)?
            runtime_path: "::hanki_sdk::wit_bindgen::rt",
            generate_all,
        });
    };
}

/// Prints a line on the console that the host gave the plugin.
#[macro_export]
macro_rules! println {
    ($($arguments:tt)*) => {
        $crate::sys::io::print(&(::std::format!($($arguments)*) + "\n"))
    };
}

/// From now on, a panic's message and place become part of the fault that the host sees.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| faults::hanki::plugin::faults::note(&panic.to_string())));
}
