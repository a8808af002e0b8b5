//! The allocator, through the values that live in it.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("allocator.hk"))
}

#[test]
fn blocks_never_overlap() {
    let subject = subject();
    let size = (0..17_u32, any::<u32>()).prop_map(|(bits, size)| size % (1_u32 << bits));
    check(vec((0..8_usize, size, any::<bool>()), 0..100), |steps: Vec<(usize, u32, bool)>| {
        let mut sizes = [0_u32; 8];
        steps.iter().for_each(|&(slot, size, grows)| sizes[slot] = if grows { sizes[slot] + size } else { size });
        assert_eq!(subject.call("churn", json!([steps])), json!(sizes));
    });
}

#[test]
fn nearly_all_of_the_64_mib_can_be_used_and_no_more() {
    for (name, fits, too_much) in
        [("at_once", 60, 64), ("bit_by_bit", 63, 64), ("small_then_large", 50, 80), ("in_a_builtin", 4, 20)]
    {
        let subject = subject();
        assert!(subject.call(name, json!([fits])).as_i64() >= Some(fits), "{name}");
        let fault = subject.try_call(name, json!([too_much])).unwrap_err();
        assert!(fault.starts_with("out of memory"), "{name}: {fault}");
    }
    assert!(subject().try_call("at_once", json!([1_i64 << 40])).unwrap_err().starts_with("out of memory"));
}

#[test]
fn a_buffer_outlives_the_writing_of_a_result_that_is_never_read() {
    let subject = subject();
    for _ in 0..3 {
        let expected = json!([6, 9, 3, 3, 2, 3, 15, 5, 5, 3, 4, 2, 32, 32, 4, 3, 1]);
        assert_eq!(subject.call("unused_results", json!(["ABC", 5])), expected);
    }
}
