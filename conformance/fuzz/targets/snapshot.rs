//! A snapshot is refused, or gives a sound state: one that can be read, changed, saved and restored.
#![no_main]

use hanki::{Fault, JsonCallError, Module, json};
use hanki_fuzz::{KEEPER, plugin, sealed};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let restore = |snapshot: Vec<u8>| plugin().restore(snapshot).load(&*KEEPER);
    let _ = restore(data.into());
    let Ok::<Module, _>(keeper) = restore(sealed(data)) else { return };
    for (name, arguments) in [("show", &[][..]), ("add", &[json!("ada"), json!(1)]), ("show", &[])] {
        match keeper.call_json(name, arguments) {
            // Shared values can stand for a tree that is too large to show.
            Err(JsonCallError::Fault(report)) if matches!(report.fault, Fault::Timeout | Fault::OutOfMemory) => {}
            outcome => drop(outcome.expect("the state is sound")),
        }
    }
    restore(keeper.snapshot().expect("it can be saved")).expect("what was saved opens");
});
