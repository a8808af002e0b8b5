//! The signatures of the library members, and of the trait's methods, that programs call.

use std::sync::LazyLock;

use crate::tree::{Mode, Signature};
use crate::types::{Abilities, Head, RESULT, Ty, Width, can};

#[derive(Debug)]
pub struct Member {
    /// A method's own name, or the whole path of a function.
    pub name: String,
    pub signature: Signature,
}

impl Member {
    pub fn is_method(&self) -> bool {
        !self.name.contains('.') && self.name != "assert"
    }
}

pub static MEMBERS: LazyLock<Vec<Member>> = LazyLock::new(table);

/// The member of that name whose first parameter can be of that type.
pub fn member(name: &str, first: &Ty) -> &'static Member {
    let takes_it = |member: &Member| member.signature.parameters[0].1.fits(first, &mut [None, None, None]);
    MEMBERS.iter().find(|member| member.name == name && takes_it(member)).expect("the table has it")
}

fn table() -> Vec<Member> {
    use can::{FLOAT, INTEGER, KEY, MEASURE, ORDER, SHOW};
    let mut all = Vec::new();
    let mut add = |names: &str, bounds: &[Abilities], parameters: &[&(Mode, Ty)], result: &Ty| {
        let parameters: Vec<_> = parameters.iter().copied().cloned().collect();
        let signature = Signature { bounds: bounds.to_vec(), parameters, result: result.clone(), throws: 0 };
        all.extend(names.split(' ').map(|name| Member { name: name.into(), signature: signature.clone() }));
    };
    let value = |ty: &Ty| (Mode::Value, ty.clone());
    let var = |ty: &Ty| (Mode::Var, ty.clone());
    let function =
        |types: &[&Ty]| (Mode::Through, Ty::new(Head::Function(0), Vec::from_iter(types.iter().copied().cloned())));
    let pair = |a: &Ty, b: &Ty| Ty::new(Head::Tuple, [a.clone(), b.clone()]);
    let list_of = |ty: &Ty| ty.clone().list();
    let option_of = |ty: &Ty| ty.clone().option();
    let (unit, bool, int, text, bytes) = (&Ty::UNIT, &Ty::BOOL, &Ty::INT, &Ty::TEXT, &Ty::BYTES);
    let [a, b, c] = &[0, 1, 2].map(Ty::parameter);
    let (x, y, small) = (&value(a), &value(b), &(Mode::Small, Ty::INT));

    add("assert", &[], &[&value(bool)], unit);
    add("to_string", &[SHOW], &[x], text);
    add("measure", &[MEASURE], &[x, small], int);
    add("grow", &[MEASURE], &[&var(a), small], unit);
    add("describe", &[MEASURE], &[x], text);

    add("abs", &[INTEGER], &[x], a);
    add("min max wrapping_add wrapping_sub wrapping_mul", &[INTEGER], &[x, x], a);
    add("checked_add checked_sub checked_mul", &[INTEGER], &[x, x], &option_of(a));
    add("pow", &[INTEGER], &[x, small], a);
    add("to_hex", &[INTEGER], &[x], text);
    add("to_int", &[INTEGER], &[x], int);
    add("to_float", &[INTEGER], &[x], &Ty::FLOAT);
    for width in Width::all() {
        add(&format!("to_{0} wrap_{0}", width.name()), &[INTEGER], &[x], &Ty::plain(Head::Int(width)));
    }
    add("abs sqrt floor ceil round", &[FLOAT], &[x], a);
    add("min max", &[FLOAT], &[x, x], a);
    add("is_nan", &[FLOAT], &[x], bool);
    add("to_int", &[FLOAT], &[x], int);

    let s = &value(text);
    add("len", &[], &[s], int);
    add("is_empty", &[], &[s], bool);
    add("slice", &[], &[s, small, small], text);
    add("byte_at", &[], &[s, small], &Ty::BYTE);
    add("to_bytes", &[], &[s], bytes);
    add("trim", &[], &[s], text);
    add("repeat", &[], &[s, small], text);
    add("replace", &[], &[s, s, s], text);
    add("parse_int", &[], &[s], &option_of(int));
    add("words lines chars", &[], &[s], &list_of(text));
    add("split", &[], &[s, s], &list_of(text));
    add("contains starts_with ends_with", &[], &[s, s], bool);
    add("find", &[], &[s, s], &option_of(int));
    add("strip_prefix", &[], &[s, s], &option_of(text));
    add("split_once", &[], &[s, s], &option_of(&pair(text, text)));

    add("len", &[], &[&value(bytes)], int);
    add("slice", &[], &[&value(bytes), small, small], bytes);
    add("push", &[], &[&var(bytes), &value(&Ty::BYTE)], unit);
    add("to_list", &[], &[&value(bytes)], &list_of(&Ty::BYTE));

    let list = &list_of(a);
    let (xs, changed, test) = (&value(list), &var(list), &function(&[a, bool]));
    add("List.filled", &[0], &[small, x], list);
    add("List.range", &[], &[small, small], &list_of(int));
    add("len", &[0], &[xs], int);
    add("is_empty", &[0], &[xs], bool);
    add("get", &[0], &[xs, small], &option_of(a));
    add("first last", &[0], &[xs], &option_of(a));
    add("min max", &[ORDER | KEY], &[xs], &option_of(a));
    add("index_of", &[SHOW], &[xs, x], &option_of(int));
    add("contains", &[SHOW], &[xs, x], bool);
    add("sorted", &[ORDER], &[xs], list);
    add("sorted_by_key", &[0, ORDER], &[xs, &function(&[a, b])], list);
    add("reversed", &[0], &[xs], list);
    add("slice", &[0], &[xs, small, small], list);
    add("take drop", &[0], &[xs, small], list);
    add("enumerate", &[0], &[xs], &list_of(&pair(int, a)));
    add("zip", &[0, 0], &[xs, &value(&list_of(b))], &list_of(&pair(a, b)));
    add("join", &[], &[&value(&list_of(text)), s], text);
    add("sum", &[INTEGER], &[xs], a);
    add("fold", &[0, 0], &[xs, y, &function(&[b, a, b])], b);
    add("find", &[0], &[xs, test], &option_of(a));
    add("any all", &[0], &[xs, test], bool);
    add("count", &[0], &[xs, test], int);
    add("filter", &[0], &[xs, test], list);
    add("map", &[0, 0], &[xs, &function(&[a, b])], &list_of(b));
    add("flat_map", &[0, 0], &[xs, &function(&[a, &list_of(b)])], &list_of(b));
    add("group_by", &[0, KEY], &[xs, &function(&[a, b])], &Ty::new(Head::Map, [b.clone(), list.clone()]));
    add("pop", &[0], &[changed], &option_of(a));
    add("remove", &[0], &[changed, small], a);
    add("push push push", &[0], &[changed, x], unit);
    add("insert", &[0], &[changed, small, x], unit);
    add("swap", &[0], &[changed, small, small], unit);
    add("extend", &[0], &[changed, xs], unit);
    add("clear reverse", &[0], &[changed], unit);
    add("sort", &[ORDER], &[changed], unit);
    add("sort_by_key", &[0, ORDER], &[changed, &function(&[a, b])], unit);

    let map = &Ty::new(Head::Map, [a.clone(), b.clone()]);
    add("Map.from", &[KEY, 0], &[&value(&list_of(&pair(a, b)))], map);
    add("len", &[KEY, 0], &[&value(map)], int);
    add("contains", &[KEY, 0], &[&value(map), x], bool);
    add("get", &[KEY, 0], &[&value(map), x], &option_of(b));
    add("keys", &[KEY, 0], &[&value(map)], list);
    add("values", &[KEY, 0], &[&value(map)], &list_of(b));
    add("entries", &[KEY, 0], &[&value(map)], &list_of(&pair(a, b)));
    add("remove remove", &[KEY, 0], &[&var(map), x], &option_of(b));
    add("clear", &[KEY, 0], &[&var(map)], unit);

    let set = &Ty::new(Head::Set, [a.clone()]);
    add("Set.from", &[KEY], &[xs], set);
    add("len", &[KEY], &[&value(set)], int);
    add("contains", &[KEY], &[&value(set), x], bool);
    add("to_list", &[KEY], &[&value(set)], list);
    add("insert remove", &[KEY], &[&var(set), x], bool);
    add("union intersection difference", &[KEY], &[&value(set), &value(set)], set);

    let option = &value(&option_of(a));
    add("is_some is_none", &[0], &[option], bool);
    add("unwrap", &[0], &[option], a);
    add("unwrap_or", &[0], &[option, x], a);
    add("map", &[0, 0], &[option, &function(&[a, b])], &option_of(b));
    add("and_then", &[0, 0], &[option, &function(&[a, &option_of(b)])], &option_of(b));
    let result_of = |ok: &Ty| Ty::new(Head::Declared(RESULT), [ok.clone(), b.clone()]);
    let result = &value(&result_of(a));
    add("is_ok is_err", &[0, 0], &[result], bool);
    add("unwrap_or", &[0, 0], &[result, x], a);
    add("map", &[0, 0, 0], &[result, &function(&[a, c])], &result_of(c));
    all
}
