//! An actor that has nearly used up its memory.

use hanki::{CallError, Fault, Origin};

const LIMIT: u64 = 32 << 20;

#[hanki::interface]
trait Hoard {
    #[hanki(action)]
    fn add(n: i64, divisor: i64);
    #[hanki(action)]
    fn holds(count: i64) -> bool;
}

/// `item` makes about 64 KiB from `n`.
fn version(ty: &str, item: &str, more: &str) -> Origin {
    crate::source(format!(
        "struct Old\n items: List<{ty}>\nend\n\
         def item(n: int) -> {ty}\n {item}\nend\n\
         pub actor Hoard\n state items: List<{ty}> = []\n {more}\n\
         on add!(n: int, divisor: int)\n state.items.push(item(n))\n assert(1 / divisor == 1)\n end\n\
         on holds!(count: int) -> bool\n\
         state.items.len() == count and List.range(0, count).all(|n| state.items[n] == item(n))\n end\nend"
    ))
}

fn survives_at_nine_tenths(ty: &str, item: &str) {
    let hoard: Hoard = crate::host().plugin().memory(LIMIT).timeout(None).load(version(ty, item, "")).unwrap();
    let mut count = 0;
    while hoard.usage().memory < LIMIT / 10 * 9 {
        hoard.add(count, 1).unwrap();
        count += 1;
    }
    assert!(count > 100, "{count} items filled it");
    assert!(matches!(hoard.add(count, 0), Err(CallError::Fault(Fault::Trap(_)))));
    assert_eq!(hoard.holds(count), Ok(true));
    for more in [
        "def other() -> int\n 1\n end",
        "state added: int = 0\n migrate(old: Old)\n state.added = old.items.len()\n end",
    ] {
        hoard.reload(version(ty, item, more)).unwrap();
        assert_eq!(hoard.holds(count), Ok(true));
    }
    assert_eq!(hoard.hibernate(), 1);
    assert_eq!(hoard.holds(count), Ok(true));

    // Filled to the brim, it loses only the message that did not fit.
    let refused = (count..).find_map(|n| Some((n, hoard.add(n, 1).err()?))).unwrap();
    assert_eq!(refused.1, CallError::Fault(Fault::OutOfMemory));
    let saved = hoard.snapshot().unwrap();
    let roomy = crate::host().plugin::<Hoard>().timeout(None).restore(saved);
    assert_eq!(roomy.load(version(ty, item, "state added: int = 0")).unwrap().holds(refused.0), Ok(true));
}

#[test]
fn large_strings() {
    survives_at_nine_tenths("string", "n.to_string().pad_start(8, '.').repeat(8000)");
}

#[test]
fn many_small_values() {
    survives_at_nine_tenths("List<(int, string)>", "List.range(0, 1000).map(|at| (at, \"#{n} #{at}\"))");
}

#[test]
fn maps() {
    survives_at_nine_tenths("Map<int, int>", "Map.from(List.range(0, 1500).map(|at| (at, n)))");
}

#[test]
fn values_held_twice() {
    survives_at_nine_tenths("List<string>", "List.range(0, 500).map(|at| \"#{n} #{at}\").flat_map(|s| [s, s])");
}
