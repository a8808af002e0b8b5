//! Integers and floats against Rust's own, and dates against `chrono`.

use chrono::{DateTime, SecondsFormat};
use proptest::prelude::*;
use serde_json::json;

use super::{Subject, check};

fn subject() -> Subject {
    Subject::new(include_str!("numbers.hk"))
}

fn integer() -> impl Strategy<Value = i64> {
    let near = |edge: i64, step: i64| edge.wrapping_add(step);
    prop_oneof![
        any::<i64>(),
        -3..4_i64,
        (0..64, -2..3_i64).prop_map(move |(shift, step)| near(1_i64 << shift, step)),
        (0..19_u32, -1..2_i64).prop_map(move |(power, step)| near(10_i64.pow(power), step)),
    ]
}

#[test]
fn integers_of_every_width() {
    let subject = subject();
    check((integer(), integer(), 0..70_u32), |(a, b, count)| {
        macro_rules! facts {
            ($($width:ty)*) => {[$({
                let (a, b) = (a as $width, b as $width);
                let checked = (a.checked_add(b), a.checked_sub(b), a.checked_mul(b), a.checked_div(b));
                let kept = (a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.saturating_add(b), a.saturating_sub(b));
                let bits = (a.count_ones(), a.leading_zeros(), a.trailing_zeros(), a.rotate_left(count), a.rotate_right(count));
                let euclid = a.checked_div_euclid(b).zip(a.checked_rem_euclid(b));
                format!("{checked:?} {kept:?} {bits:?} {euclid:?} {:?} {a:x}", (a.min(b), a.max(b), a < b))
            }),*]};
        }
        assert_eq!(subject.call("integers", json!([a, b, count])), json!(facts!(i8 u8 i16 u16 i32 u32 i64 u64)));
    });
}

#[test]
fn powers_overflow_where_rusts_do() {
    let subject = subject();
    check((integer(), prop_oneof![0..4_u32, 0..66_u32]), |(base, exponent)| {
        match (base.checked_pow(exponent), subject.try_call("power", json!([base, exponent]))) {
            (Some(expected), found) => assert_eq!(found, Ok(json!(expected))),
            (None, found) => assert!(found.unwrap_err().starts_with("overflow")),
        }
    });
}

#[test]
fn parsing() {
    let subject = subject();
    let texts = prop_oneof![
        "[-+]?0{0,3}[0-9]{0,21}",
        "[-+]?(922337203685477580|1844674407370955161)[0-9]",
        "[-+ ]{0,2}[0-9a-zA-Z_]{0,14}",
        r"[-+]?([0-9]{0,25}\.?[0-9]{0,25}([eE][-+]?[0-9]{0,3})?|inf|NaN|infinity)",
    ];
    check((texts, 2..=36_u32), |(text, radix)| {
        let float = format!("{:?}", text.parse::<f64>().ok());
        let expected = json!([text.parse::<i64>().ok(), i64::from_str_radix(&text, radix).ok(), float]);
        assert_eq!(subject.call("parse", json!([text, radix])), expected);
    });
}

/// Any bits; halves and quarters, whose digits end in ties; and round numbers near where an exponent begins.
fn float() -> impl Strategy<Value = f64> {
    prop_oneof![
        any::<u64>().prop_map(f64::from_bits),
        any::<u32>().prop_map(|bits| f32::from_bits(bits).into()),
        (any::<i64>(), 10..64, 0..30).prop_map(|(bits, shift, power)| (bits >> shift) as f64 / 2_f64.powi(power)),
        (-999..1000, -9..18).prop_map(|(digits, power)| format!("{digits}e{power}").parse().unwrap()),
        prop::sample::select(&[
            0.0,
            -0.0,
            f64::NAN,
            f64::INFINITY,
            -f64::INFINITY,
            f64::MAX,
            5e-324,
            0.49999999999999994
        ]),
    ]
    .prop_map(|x: f64| if x.is_nan() { f64::NAN } else { x })
}

#[test]
fn float_text_rounding_and_order() {
    let subject = subject();
    check((float(), float(), prop_oneof![9 => 0..8_usize, 1 => 0..1100_usize]), |(x, y, places)| {
        let rounded = (x.floor(), x.ceil(), x.trunc(), x.round(), (x as f32).round(), x.abs(), x.signum(), x.sqrt());
        let kinds = (x.is_nan(), x.is_finite(), x.is_infinite(), x < y, x >= y);
        let mut sorted = [x, y];
        sorted.sort_by(f64::total_cmp);
        let expected = format!("{x:?} {:?} {x:.places$} {rounded:?} {kinds:?} {sorted:?}", x as f32);
        assert_eq!(subject.call("floats", json!([format!("{x:e}"), format!("{y:e}"), places])), expected);
    });
}

#[test]
fn maths_is_within_rounding_of_the_systems() {
    let subject = subject();
    check(0.001..10.0_f64, |x| {
        let y = x / 10.0;
        let single =
            [x.exp(), x.ln(), x.log2(), x.log10(), x.cbrt(), x.sin(), x.cos(), x.tan(), x.tanh(), y.asin(), y.acos()];
        let expected = [&single[..], &[x.atan(), x.powf(y), x.atan2(2.0), x.hypot(2.0)]].concat();
        let found: Vec<f64> = serde_json::from_value(subject.call("maths", json!([x]))).unwrap();
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= b.abs() * 1e-14), "{found:?} {expected:?}");
    });
}

#[test]
fn dates() {
    let subject = subject();
    check(-62_167_219_200_000..253_402_300_800_000_i64, |ms| {
        let text = DateTime::from_timestamp_millis(ms).unwrap().to_rfc3339_opts(SecondsFormat::Millis, true);
        assert_eq!(subject.call("moment", json!([ms])), json!([text, ms]));
    });
    check(-30_000_000_000_000_000..30_000_000_000_000_000_i64, |ms| {
        assert_eq!(subject.call("moment", json!([ms]))[1], ms)
    });
    let texts = r"(19|20)(00|[0-9]{2})-(02|0[0-9]|1[0-3])-[0-3][0-9][Tt ][0-2][0-9]:[0-6][0-9]:[0-5][0-9](\.[0-9]{0,12})?([Zz]|[-+][0-2][0-9]:[0-6]0)x?";
    check(texts, |text| {
        let expected = DateTime::parse_from_rfc3339(&text).ok().map(|moment| moment.timestamp_millis());
        assert_eq!(subject.call("parse_moment", json!([text])), json!(expected));
    });
}
