//! Arguments that the host writes straight into the guest's memory.

use hanki::{Fault, json};

use crate::{fault, host, load, source};

const PLUGIN: &str = r#"
pub def join(a: string, n: i8, b: bytes, c: string) -> string
  var text = a
  text += "|#{n}|#{b.len()}|"
  text + c
end

pub def flip(data: bytes) -> bytes
  var flipped = data
  if flipped.len() > 0 then flipped[0] = 255 - data[0] end
  flipped + data
end

pub def pick(first: bool, a: f32, b: float, c: i16, d: u32, e: u64) -> float
  if first then a.to_float() + c.to_float() else b + d.to_float() + e.to_float() end
end

pub def negate(n: i8) -> i8
  -n
end

pub def halve(x: f32) -> f32
  x / 2.0
end

pub def is_long(text: string) -> bool
  text.len() > 3
end

pub def nothing(text: string)
end

pub def longest(words: List<string>) -> string
  words.fold("", |best, word| if word.len() > best.len() then word else best end)
end
"#;

#[hanki::interface]
trait Words {
    fn join(a: &str, n: i8, b: &[u8], c: &str) -> String;
    fn flip(data: &[u8]) -> Vec<u8>;
    fn pick(first: bool, a: f32, b: f64, c: i16, d: u32, e: u64) -> f64;
    fn negate(n: i8) -> i8;
    fn halve(x: f32) -> f32;
    fn is_long(text: &str) -> bool;
    fn nothing(text: &str);
    fn longest(words: &[String]) -> String;
}

/// Those about the ends of both inboxes.
fn lengths() -> impl Iterator<Item = usize> {
    (0..3).chain(70..150).chain(8_110..8_200).chain([70_000])
}

#[test]
fn texts_of_every_length_arrive_whole() {
    let plugin: Words = load(PLUGIN);
    for length in lengths() {
        let (long, data) = ("x".repeat(length), vec![1; length]);
        assert_eq!(plugin.join(&long, -3, b"ab", ""), Ok(format!("{long}|-3|2|")));
        assert_eq!(plugin.join("é", 7, &data, &long), Ok(format!("é|7|{length}|{long}")));
        let flipped = Vec::from_iter((0..2 * length).map(|at| if at == 0 { 254 } else { 1 }));
        assert_eq!(plugin.flip(&data), Ok(flipped));
        assert_eq!(plugin.longest(&[String::new(), long.clone()]), Ok(long));
    }
}

#[test]
fn scalars_keep_their_widths_by_every_way_in() {
    let plugin: Words = load(PLUGIN);
    assert_eq!(plugin.pick(true, 0.5, 9.0, -300, 9, 9), Ok(-299.5));
    assert_eq!(plugin.pick(false, 9.0, 0.25, 9, u32::MAX, 1 << 40), Ok(0.25 + 4_294_967_295.0 + 1_099_511_627_776.0));
    assert_eq!((plugin.negate(5), plugin.halve(-3.0), plugin.is_long("four")), (Ok(-5), Ok(-1.5), Ok(true)));
    for (name, arguments, reply) in [
        ("pick", json!([true, 0.5, 9.0, -300, 9, 9]), json!(-299.5)),
        ("negate", json!([5]), json!(-5)),
        ("halve", json!([-3.0]), json!(-1.5)),
        ("is_long", json!(["no"]), json!(false)),
        ("nothing", json!(["at all"]), json!(null)),
        ("join", json!(["a", -1, "aGk=", "z".repeat(300_000)]), json!(format!("a|-1|2|{}", "z".repeat(300_000)))),
    ] {
        assert_eq!(plugin.call_json(name, arguments.as_array().unwrap()), Ok(reply));
    }
}

#[test]
fn an_argument_past_the_memory_limit_is_a_fault() {
    let plugin = host().plugin::<Words>().memory(1 << 20).load(source(PLUGIN)).unwrap();
    assert_eq!(plugin.nothing(&"x".repeat(2 << 20)), fault(Fault::OutOfMemory));
    assert_eq!(plugin.nothing("x"), Ok(()));
}

#[hanki::interface]
trait Diary {
    #[hanki(action)]
    fn add(entry: &str);
    #[hanki(action)]
    fn all() -> Vec<String>;
}

#[test]
fn an_actor_keeps_what_came_through_the_inbox() {
    let diary: Diary = load(
        "pub actor Diary\n  state entries: List<string> = []\n\n  on add!(entry: string)\n    state.entries.push(entry)\n  end\n\n  \
         on all!() -> List<string>\n    state.entries\n  end\nend\n",
    );
    let entries =
        Vec::from_iter(lengths().zip(('a'..='z').cycle()).map(|(length, letter)| letter.to_string().repeat(length)));
    entries.iter().for_each(|entry| diary.add(entry).unwrap());
    assert_eq!(diary.all(), Ok(entries));
}
