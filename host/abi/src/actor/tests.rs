use super::*;
use crate::examples::{function, record};
use crate::{Method, Shape};

const INT: Part = Part::Integer(Integer::I64);

fn layout(parts: impl IntoIterator<Item = Part>) -> Layout {
    Layout { parts: parts.into_iter().collect() }
}

fn fields(name: &str, fields: &[(&str, u32)]) -> Part {
    Part::Struct { name: name.into(), fields: fields.iter().map(|(name, part)| (name.to_string(), *part)).collect() }
}

fn link(name: &str, value: u32, rest: u32) -> Part {
    Part::Sum { name: name.into(), variants: vec![("End".into(), vec![]), ("Link".into(), vec![value, rest])] }
}

/// Part 1 is `int`, 2 `string`, 3 `List<int>` and 4 `Set<int>`.
fn state(of: &[(&str, u32)]) -> Layout {
    layout([fields("State", of), INT, Part::String, Part::List(1), Part::Set(1)])
}

fn actor(state: Layout, migrations: Vec<Migration>) -> Actor {
    let (name, handlers) = ("Counter".into(), Vec::new());
    Actor { name, public: true, state, handlers, migrations, start: 0, save: 1, restore: 2, discard: 3 }
}

fn words(bytes: Vec<u8>) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

#[test]
fn names_of_types_do_not_count_and_all_else_does() {
    let point = |name, of| layout([fields(name, of), INT]);
    assert!(point("A", &[("x", 1), ("y", 1)]).same_structure(&point("B", &[("x", 1), ("y", 1)])));
    assert!(!point("A", &[("x", 1), ("y", 1)]).same_structure(&point("A", &[("y", 1), ("x", 1)])));
    assert!(point("A", &[]).same_structure(&layout([Part::Tuple(vec![])])));
    let kinds = [Part::List(1), Part::Set(1), Part::Map(1, 1), Part::Bytes, Part::String, Part::Future(1), INT];
    let kinds = kinds.into_iter().chain(["A", "B"].map(|name| Part::ActorRef(name.into())));
    let kinds = Vec::from_iter(kinds.map(|kind| layout([kind, Part::Integer(Integer::U8)])));
    for (a, first) in kinds.iter().enumerate() {
        for (b, second) in kinds.iter().enumerate() {
            assert_eq!(first.same_structure(second), a == b);
        }
    }
}

#[test]
fn a_module_keeps_its_structure_while_its_methods_do() {
    let module = |name: &str, method, result| {
        let methods =
            vec![Method { signature: function(method, [], record(name, [("x", result)])), has_default: false }];
        layout([Part::Module(Interface { name: name.into(), methods })])
    };
    assert!(module("A", "f", Shape::Bool).same_structure(&module("B", "f", Shape::Bool)));
    assert!(!module("A", "f", Shape::Bool).same_structure(&module("A", "g", Shape::Bool)));
    assert!(!module("A", "f", Shape::Bool).same_structure(&module("A", "f", Shape::F64)));
}

#[test]
fn cycles_of_any_length_are_compared_to_the_end() {
    let cycle = |length: u32, last| {
        let links = (0..length).map(|at| link("L", length + u32::from(at == length - 1), (at + 1) % length));
        layout(links.chain([INT, last]))
    };
    assert!(cycle(1, INT).same_structure(&cycle(9_973, INT)));
    assert!(cycle(9_967, INT).same_structure(&cycle(9_973, INT)));
    assert!(!cycle(9_967, Part::F64).same_structure(&cycle(9_973, Part::F64)));
}

#[test]
fn classes_are_those_of_the_definition() {
    let mut seed = 1_u64;
    let mut below = |limit: u32| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as u32 % limit
    };
    for _ in 0..3_000 {
        let count = 1 + below(14);
        let graph = layout((0..count).map(|_| match below(8) {
            0 => INT,
            1..4 => Part::List(below(count)),
            _ => Part::Map(below(count), below(count)),
        }));
        let inner = Vec::from_iter(graph.parts.iter().map(Part::inner));
        let pairs = || (0..inner.len()).flat_map(|a| (0..inner.len()).map(move |b| (a, b)));
        let mut same = vec![vec![true; inner.len()]; inner.len()];
        for (a, b) in (0..count).flat_map(|_| pairs()) {
            let mut parts = inner[a].iter().zip(&inner[b]);
            same[a][b] &= inner[a].len() == inner[b].len() && parts.all(|(&a, &b)| same[a as usize][b as usize]);
        }
        let found = &classes(&[&graph])[0];
        assert!(pairs().all(|(a, b)| (found[a] == found[b]) == same[a][b]), "{graph:?}");
    }
}

#[test]
fn unsound_layouts_are_refused() {
    assert_eq!(state(&[("a", 4)]).check_state(), Ok(()));
    assert!(layout([]).check().is_err());
    assert!(layout(vec![INT; Shape::MAX_PARTS + 1]).check().is_err());
    assert!(state(&[("a", 5)]).check().is_err());
    assert_eq!(state(&[("a", 1), ("a", 1)]).check().unwrap_err(), "a layout has `a` twice");
    assert_eq!(actor(layout([INT]), vec![]).check().unwrap_err(), "in the actor `Counter`, a state is not a struct");
}

#[test]
fn an_endless_type_is_shown_in_part() {
    assert_eq!(layout([Part::Map(1, 2), INT, Part::Tuple(vec![1, 1])]).show(0), "Map<int, (int, int)>");
    assert_eq!(layout([Part::Tuple(vec![0, 0])]).show(0), "(".repeat(201) + "…");
}

#[test]
fn reordered_fields_move_as_they_are() {
    let hook = Migration { old: state(&[("a", 1), ("b", 2)]), carried: vec![], entry: 9 };
    let plan = plan(&hook.old.clone(), &actor(state(&[("b", 2), ("a", 1)]), vec![hook])).unwrap();
    assert_eq!((plan.entry, plan.migration), (2, None));
    assert_eq!(words(plan.arguments(&[0, 8])), [2, 1, 0, 0, 8]);
    assert_eq!(words(plan.arguments(&[0])), [2, 1, 0, 0, u32::MAX]);
}

#[test]
fn a_hook_takes_exactly_the_old_fields() {
    let hook = |of, entry| Migration { old: state(of), carried: vec!["b".into()], entry };
    let hooks = vec![
        hook(&[("a", 1), ("b", 2)], 7),
        hook(&[("a", 1), ("b", 2), ("c", 3), ("d", 1)], 8),
        hook(&[("c", 3), ("a", 1), ("b", 2)], 9),
    ];
    let new = actor(state(&[("c", 4), ("b", 2), ("a", 1)]), hooks);
    let plan = plan(&state(&[("a", 1), ("b", 2), ("c", 3)]), &new).unwrap();
    assert_eq!((plan.entry, plan.migration), (9, Some(2)));
    assert_eq!(words(plan.arguments(&[0, 8, 20])), [3, 1, 0, 2, 8, 0, 20, 1, 2, 0]);
}

#[test]
fn the_fields_that_differ_are_named() {
    let new = actor(state(&[("same", 1), ("tags", 4), ("total", 1)]), vec![]);
    assert_eq!(
        plan(&state(&[("count", 1), ("same", 1), ("tags", 3)]), &new).unwrap_err().to_string(),
        "the state of `Counter` has changed, and no `migrate` hook takes the old fields: \
         `count: int` is gone; `tags` was List<int> and is now Set<int>; `total: int` is new"
    );
}
