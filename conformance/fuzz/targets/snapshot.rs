//! A snapshot is refused, or gives a state that can harm only its own plugin.
#![no_main]

use hanki::{Module, json};
use hanki_fuzz::{KEEPER, plugin, sealed};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let restore = |snapshot: Vec<u8>| plugin().restore(snapshot).load(&*KEEPER);
    let _ = restore(data.into());
    let Ok::<Module, _>(keeper) = restore(sealed(data)) else { return };
    let calls = [("show", &[][..]), ("add", &[json!("ada"), json!(1)]), ("show", &[])];
    // A forged string need not be UTF-8, and shared values can stand for a tree that is too large to show.
    if calls.map(|(name, arguments)| keeper.call_json(name, arguments)).iter().all(Result::is_ok) {
        restore(keeper.snapshot().expect("it can be saved")).expect("what was saved opens");
    }
});
