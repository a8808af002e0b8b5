//! Lists against `Vec`, and maps and sets against `indexmap`.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("collections.hk"))
}

#[test]
fn lists_through_any_changes() {
    let subject = subject();
    check(vec((0..16, 0..60_usize, 0..30_usize), 0..120), |steps| {
        let (mut xs, mut copies, mut answers) = (Vec::<String>::new(), Vec::new(), Vec::new());
        for &(kind, a, b) in &steps {
            let (i, j, text) = (a % (xs.len() + 1), b % (xs.len() + 1), b.to_string());
            match kind {
                0 => xs.insert(i, text),
                1 => answers.push(xs.pop()),
                2 if i < xs.len() => answers.push(Some(xs.remove(i))),
                3 if i.max(j) < xs.len() => xs.swap(i, j),
                4 => xs.extend_from_within(i.min(j)..i.max(j).min(i.min(j) + 5)),
                5 => xs.reverse(),
                6 => xs.sort(),
                7 => xs.truncate(a),
                8 => {
                    let found = [xs.get(a.wrapping_sub(1)), xs.first(), xs.last(), xs.iter().min(), xs.iter().max()];
                    answers.extend(found.map(Option::<&String>::cloned));
                    answers.push(xs.iter().position(|x| *x == text).map(|at| at.to_string()));
                }
                9 => copies.push(xs.clone()),
                10 => {
                    let unique = IndexSet::<String>::from_iter(xs.clone()).into_iter().collect();
                    copies.extend([xs[i..].to_vec(), xs.iter().rev().cloned().collect(), unique]);
                    copies.extend(xs.chunks(j + 1).map(<[_]>::to_vec));
                }
                _ => xs.push(text),
            }
        }
        copies.push(xs);
        assert_eq!(subject.call("list_steps", json!([steps])), json!([copies, answers]));
    });
}

#[test]
fn long_lists_as_queues() {
    let subject = subject();
    check((0..900_u32, vec((0..7, 0..120_u32), 0..50)), |(start, steps)| {
        let (mut xs, mut copies) = (Vec::from_iter(0..start), Vec::new());
        for &(kind, n) in &steps {
            let few = xs.len().min(n as usize % 40);
            match kind {
                0 if few < xs.len() => _ = xs.remove(few),
                1 => xs = xs[few..].to_vec(),
                2 => xs.truncate(xs.len() - few),
                3 => xs = xs[few / 2..xs.len() - few / 2].to_vec(),
                4 => copies.push(xs.clone()),
                5 => xs.insert(few, n),
                _ => xs.extend(0..n),
            }
        }
        copies.push(xs);
        let texts: Vec<Vec<String>> = copies.iter().map(|xs| xs.iter().map(u32::to_string).collect()).collect();
        assert_eq!(subject.call("queue_steps", json!([start, steps])), json!([texts, copies]));
    });
}

#[test]
fn long_parts_of_a_text() {
    let (subject, text) = (subject(), String::from_iter((0..700).map(|n| n.to_string())));
    check(vec((0..1500_usize, 200..450_usize), 0..60), |ranges| {
        let parts = ranges.iter().map(|&(from, length)| format!("{}?", &text[from..from + length]));
        let expected = Vec::from_iter(parts.chain([format!("{text}.!")]));
        assert_eq!(subject.call("long_parts", json!([text, ranges])), json!(expected));
    });
}

fn sorted_by_key<T: Clone, K: Ord>(xs: &[T], key: impl FnMut(&T) -> K) -> Vec<T> {
    let mut xs = xs.to_vec();
    xs.sort_by_key(key);
    xs
}

#[test]
fn sorts_are_stable() {
    let subject = subject();
    let run = (vec(-500..500_i64, 0..70), any::<bool>());
    let runs = vec(run.prop_map(|(xs, sorted)| if sorted { sorted_by_key(&xs, |&n| n) } else { xs }), 0..4);
    check(runs.prop_map(|runs| runs.concat()), |xs| {
        let texts: Vec<_> = xs.iter().map(i64::to_string).collect();
        let expected = json!([
            sorted_by_key(&xs, |&n| n),
            sorted_by_key(&xs, |n| n % 7),
            sorted_by_key(&texts, String::clone),
            sorted_by_key(&xs, |n| Reverse(n % 10)),
            xs.iter().min_by_key(|&n| n % 7),
            xs.iter().max_by_key(|&n| n % 7),
        ]);
        assert_eq!(subject.call("sorts", json!([xs])), expected);
    });
}

#[test]
fn a_contradictory_order_loses_no_element() {
    let subject = subject();
    check(vec(0..200_i64, 0..9), |xs| match subject.try_call("badly_sorted", json!([xs])) {
        Ok(found) => {
            let found: Vec<String> = serde_json::from_value(found).unwrap();
            let found: Vec<i64> = found.iter().map(|text| text.parse().unwrap()).collect();
            assert_eq!(sorted_by_key(&found, |&n| n), sorted_by_key(&xs, |&n| n));
        }
        Err(fault) => assert!(fault.contains("contradicts"), "{fault}"),
    });
}

#[test]
fn maps_and_sets_through_any_changes() {
    let subject = subject();
    // Stretches that mostly add, mostly remove or do both, over few keys or many.
    let stretch = (prop::sample::select(vec![0..4, 0..9, 5..9]), prop::sample::select(vec![4, 40, 400_usize]));
    let steps = vec(stretch.prop_flat_map(|(kinds, keys)| vec((kinds, 0..keys), 0..150)), 0..5);
    check(steps.prop_map(|stretches| stretches.concat()), |steps| {
        let key = |n: usize| format!("{}{n}", "k".repeat(n % 11));
        let (mut m, mut copies, mut answers) = (IndexMap::<usize, String>::new(), Vec::new(), Vec::new());
        for (at, &(kind, n)) in steps.iter().enumerate() {
            match kind {
                0 | 1 => answers.push(m.shift_remove(&n)),
                2 => answers.push(m.shift_remove_index(0).map(|(n, _)| key(n))),
                3 => {
                    let sizes = format!("{0} {0} {1}", m.len(), m.contains_key(&n));
                    answers.extend([m.get(&n).cloned(), m.first().map(|pair| pair.1.clone()), Some(sizes)]);
                }
                4 => copies.push(m.clone()),
                5 => m.entry(n).or_insert("new".into()).push('+'),
                6 => answers.push(m.insert(n, at.to_string())),
                _ => drop(m.insert(n, at.to_string())),
            }
        }
        copies.push(m);
        let maps: Vec<Vec<_>> = copies.iter().map(|m| m.iter().map(|(&n, value)| (key(n), value)).collect()).collect();
        let sets: Vec<Vec<_>> = copies.iter().map(|m| m.keys().collect()).collect();
        assert_eq!(subject.call("map_steps", json!([steps])), json!([maps, answers, sets]));
    });
}

#[test]
fn set_algebra() {
    let subject = subject();
    check(
        prop_oneof![(vec(0..8, 0..14), vec(0..8, 0..14)), (vec(0..60, 0..99), vec(0..60, 0..5))],
        |(first, second)| {
            let (a, b) = (IndexSet::<_>::from_iter(&first), IndexSet::<_>::from_iter(&second));
            let [union, both, only] = [&a | &b, &a & &b, &a - &b].map(Vec::from_iter);
            assert_eq!(
                subject.call("set_algebra", json!([first, second])),
                json!([union, both, only, a.is_subset(&b), a == b])
            );
        },
    );
}
