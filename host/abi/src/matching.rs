//! Whether a function can serve as a method: types match by structure, which is when their WIT forms agree.

use crate::{Integer, Shape, Signature, wit};

/// How a function's reply becomes that of the method it serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Exact,
    /// The method may throw and the function never does, so its result has to be wrapped in `Ok`.
    NeverThrows,
}

impl Fit {
    /// What goes before the function's reply, in wire form.
    pub const fn prefix(self) -> &'static [u8] {
        if let Fit::NeverThrows = self { &crate::wire::OK } else { &[] }
    }
}

/// Why a function cannot serve as a method. `Display` gives both signatures and the first difference.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected `{expected}`, found `{found}`: {difference}")]
pub struct Mismatch {
    pub expected: String,
    pub found: String,
    pub difference: String,
}

impl Signature {
    /// Matches `found` against this method. The names of the two are the caller's business.
    pub fn served_by(&self, found: &Signature) -> Result<Fit, Mismatch> {
        fit(self, found).map_err(|difference| Mismatch {
            expected: self.to_string(),
            found: found.to_string(),
            difference,
        })
    }
}

impl Shape {
    /// Whether a value of one can be read as the other.
    pub fn same_structure(&self, other: &Shape) -> bool {
        compare(self, other).is_ok()
    }
}

fn fit(expected: &Signature, found: &Signature) -> Result<Fit, String> {
    if expected.params.len() != found.params.len() {
        return Err(format!("it takes {}, not {}", counted(found.params.len(), "parameter"), expected.params.len()));
    }
    for (wanted, param) in expected.params.iter().zip(&found.params) {
        compare(&wanted.shape, &param.shape).map_err(|at| at.describe(&format!("parameter `{}`", param.name)))?;
    }
    if let Some(effect) = found.effects.without(expected.effects).names().next() {
        return Err(format!("it has the effect `{effect}`, which the interface does not allow"));
    }
    // A throw is a `result` in WIT, so one side may spell it as a `Result`.
    if compare(&expected.reply(), &found.reply()).is_ok() {
        return Ok(Fit::Exact);
    }
    match (&expected.throws, &found.throws, &found.result) {
        (Some(_), None, Shape::Result(ok, error)) if !matches!(expected.result, Shape::Result(..)) => {
            let thrower = Signature { result: (**ok).clone(), throws: Some((**error).clone()), ..found.clone() };
            return fit(expected, &thrower);
        }
        _ => compare(&expected.result, &found.result).map_err(|at| at.describe("the result"))?,
    }
    match (&expected.throws, &found.throws) {
        (Some(wanted), Some(thrown)) => {
            compare(wanted, thrown).map(|()| Fit::Exact).map_err(|at| at.describe("the throw"))
        }
        (None, Some(thrown)) => Err(format!("it throws {thrown}, which the interface does not allow")),
        (_, None) => Ok(Fit::NeverThrows),
    }
}

/// Where two shapes differ, innermost step first, and how.
struct Difference {
    steps: Vec<String>,
    what: String,
}

impl Difference {
    fn new(what: String) -> Difference {
        Difference { steps: Vec::new(), what }
    }

    fn within(mut self, step: String) -> Difference {
        self.steps.push(step);
        self
    }

    fn describe(self, whole: &str) -> String {
        format!("{}{whole} {}", self.steps.iter().map(|step| format!("{step} of ")).collect::<String>(), self.what)
    }
}

fn compare(expected: &Shape, found: &Shape) -> Result<(), Difference> {
    let differs = || Difference::new(format!("is {found}, not {expected}"));
    if let (Some(wanted), Some(element)) = (element(expected), element(found)) {
        return compare_parts(&wanted, &element)
            .map_or_else(|| Err(differs()), |inner| inner.map_err(|at| at.within("an element".into())));
    }
    match (expected, found) {
        _ if is_unit(expected) && is_unit(found) => Ok(()),
        (Shape::Option(wanted), Shape::Option(inner)) => {
            compare(wanted, inner).map_err(|at| at.within("the `Some`".into()))
        }
        (Shape::Result(wanted_ok, wanted_error), Shape::Result(ok, error)) => {
            compare(wanted_ok, ok).map_err(|at| at.within("the `Ok`".into()))?;
            compare(wanted_error, error).map_err(|at| at.within("the `Err`".into()))
        }
        (Shape::Tuple(wanted), Shape::Tuple(parts)) => {
            compare_parts(&Vec::from_iter(wanted), &Vec::from_iter(parts)).unwrap_or_else(|| Err(differs()))
        }
        (Shape::Struct { fields: wanted, .. }, Shape::Struct { fields, .. }) => {
            compare_names("fields", wanted.iter().map(|f| &*f.name), fields.iter().map(|f| &*f.name))?;
            wanted.iter().zip(fields).try_for_each(|(wanted, field)| {
                compare(&wanted.shape, &field.shape).map_err(|at| at.within(format!("field `{}`", field.name)))
            })
        }
        (Shape::Sum { variants: wanted, .. }, Shape::Sum { variants, .. }) => {
            compare_names("variants", wanted.iter().map(|v| &*v.name), variants.iter().map(|v| &*v.name))?;
            wanted.iter().zip(variants).try_for_each(|(wanted, variant)| {
                let (wanted, payload) = (Vec::from_iter(&wanted.payload), Vec::from_iter(&variant.payload));
                let miscounted = || format!("has {}, not {}", counted(payload.len(), "value"), wanted.len());
                let same = compare_parts(&wanted, &payload).unwrap_or_else(|| Err(Difference::new(miscounted())));
                same.map_err(|at| at.within(format!("variant `{}`", variant.name)))
            })
        }
        _ if expected == found => Ok(()),
        _ => Err(differs()),
    }
}

/// Compares values that stand side by side, which WIT cannot tell from one tuple. `None` if their numbers differ.
fn compare_parts(expected: &[&Shape], found: &[&Shape]) -> Option<Result<(), Difference>> {
    match (expected, found) {
        ([expected], [found]) => Some(compare(expected, found)),
        ([Shape::Tuple(parts)], _) => compare_parts(&Vec::from_iter(parts), found),
        (_, [Shape::Tuple(parts)]) => compare_parts(expected, &Vec::from_iter(parts)),
        _ => (expected.len() == found.len()).then(|| {
            let mut pairs = expected.iter().zip(found).enumerate();
            pairs.try_for_each(|(at, (wanted, part))| compare(wanted, part).map_err(|d| d.within(format!("part {at}"))))
        }),
    }
}

fn compare_names<'a>(
    kind: &str,
    expected: impl Iterator<Item = &'a str>,
    found: impl Iterator<Item = &'a str>,
) -> Result<(), Difference> {
    let (expected, found) = (Vec::from_iter(expected), Vec::from_iter(found));
    let same = |(a, b): (&&str, &&str)| a == b || wit::name(a) == wit::name(b);
    if expected.len() == found.len() && expected.iter().zip(&found).all(same) {
        return Ok(());
    }
    Err(Difference::new(format!("has the {kind} ({}), not ({})", found.join(", "), expected.join(", "))))
}

/// What each element holds, if the shape is a `list` in WIT.
fn element(shape: &Shape) -> Option<Vec<&Shape>> {
    match shape {
        Shape::Bytes => Some(vec![const { &Shape::Integer(Integer::U8) }]),
        Shape::List(element) | Shape::Set(element) => Some(vec![element]),
        Shape::Map(key, value) => Some(vec![key, value]),
        _ => None,
    }
}

fn is_unit(shape: &Shape) -> bool {
    matches!(shape, Shape::Unit) || matches!(shape, Shape::Struct { fields, .. } if fields.is_empty())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Effects;
    use crate::examples::{INT, function, record, sum};

    fn list(element: Shape) -> Shape {
        Shape::List(Box::new(element))
    }

    fn results(expected: Shape, found: Shape) -> Result<Fit, String> {
        function("f", [], expected).served_by(&function("f", [], found)).map_err(|mismatch| mismatch.difference)
    }

    #[test]
    fn shapes_match_when_their_wit_forms_agree() {
        let pair = Shape::Tuple(vec![Shape::String, INT]);
        for (a, b) in [
            (record("A", [("x", INT)]), record("B", [("x", INT)])),
            (Shape::Bytes, list(Shape::Integer(Integer::U8))),
            (Shape::Set(Box::new(INT)), list(INT)),
            (Shape::Map(Box::new(Shape::String), Box::new(INT)), list(pair.clone())),
            (sum("A", [("V", vec![Shape::String, INT])]), sum("B", [("V", vec![pair])])),
        ] {
            assert_eq!(results(a.clone(), b.clone()), Ok(Fit::Exact));
            assert_eq!(results(b, a), Ok(Fit::Exact));
        }
    }

    #[test]
    fn a_difference_is_located() {
        let row = |count| list(record("Row", [("word", Shape::String), ("count", count)]));
        assert_eq!(
            results(row(INT), row(Shape::F64)).unwrap_err(),
            "field `count` of an element of the result is float, not int"
        );
        let (xy, yx) = (record("P", [("x", INT), ("y", INT)]), record("P", [("y", INT), ("x", INT)]));
        assert_eq!(results(xy, yx).unwrap_err(), "the result has the fields (y, x), not (x, y)");
        let (one, none) = (sum("S", [("V", vec![INT])]), sum("S", [("V", vec![])]));
        assert_eq!(results(one, none).unwrap_err(), "variant `V` of the result has 0 values, not 1");
    }

    #[test]
    fn a_function_may_do_less_than_its_method() {
        let quiet = function("f!", [], INT);
        let noisy = Signature { effects: Effects::IO, ..quiet.clone() };
        let throwing = Signature { throws: Some(record("E", [("n", INT)])), ..quiet.clone() };
        assert_eq!(noisy.served_by(&quiet), Ok(Fit::Exact));
        assert_eq!(throwing.served_by(&quiet), Ok(Fit::NeverThrows));
        assert_eq!(throwing.served_by(&function("f", [], throwing.reply())), Ok(Fit::Exact));
        assert!(quiet.served_by(&noisy).unwrap_err().to_string().contains("`def f!() -> int [io]`"));
        assert!(quiet.served_by(&throwing).is_err());
        assert!(throwing.served_by(&Signature { throws: Some(record("E", [])), ..quiet }).is_err());
    }
}
