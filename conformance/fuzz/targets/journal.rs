//! A stored journal is refused, or replayed with no harm to the host.
#![no_main]

use hanki::json;
use hanki_fuzz::KEEPERS;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(mut keeper) = KEEPERS.resume(&[], data.into()) else { return };
    let Ok(mut turn) = keeper.turn() else { return };
    let _ = (turn.call("add", &[json!("ada"), json!(1)]), turn.call("show", &[]), turn.changes());
    let _ = turn.snapshot().map(|snapshot| KEEPERS.adopt(&snapshot));
});
