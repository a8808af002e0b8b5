//! A stored journal is refused, or replayed with no harm to the host.
#![no_main]

use hanki::json;
use hanki_fuzz::KEEPERS;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let adopted = KEEPERS.hand_over(&[], data).and_then(|old| KEEPERS.adopt(&old));
    for mut keeper in [KEEPERS.resume(&[], data), adopted].into_iter().flatten() {
        let Ok(mut turn) = keeper.turn() else { continue };
        let _ = (turn.call("add", &[json!("ada"), json!(1)]), turn.call("show", &[]), turn.compact(), turn.changes());
    }
});
