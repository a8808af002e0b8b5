//! Loads the word count plugin, calls it, reloads it, and is told of a mismatch: `cargo run --example word_count`.

use hanki::Origin;

const PLUGIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugins/word_count/ranker.hk");
const TEXT: &str = "The cat saw the dog, and the dog saw the cat's dinner.";

#[derive(Debug, hanki::Data)]
struct Row {
    word: String,
    count: i64,
}

#[hanki::interface]
trait Ranker {
    fn top(text: &str, limit: i64) -> Vec<Row>;
}

fn main() -> anyhow::Result<()> {
    let host = hanki::Host::new()?;
    let ranker = host.load::<Ranker>(PLUGIN)?;
    println!("loaded: {:?}", ranker.top(TEXT, 2)?);

    let source = std::fs::read_to_string(PLUGIN)?;
    ranker.reload(Origin::source("shouting.hk", source.replace("to_lower", "to_upper")))?;
    println!("reloaded: {:?}", ranker.top(TEXT, 2)?);

    let wrong = "pub def top(text: string) -> List<string>\n  text.words()\nend\n";
    println!("refused: {}", ranker.reload(Origin::source("wrong.hk", wrong)).unwrap_err());
    println!("still running: {:?}", ranker.top(TEXT, 1)?);
    Ok(())
}
