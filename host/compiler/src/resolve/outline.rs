//! Takes the functions out of a file of the standard library, for `build.rs`. Indentation shows where each ends.

/// The fields of `library::File` that follow `whole`, as Rust.
pub fn split(source: &str) -> String {
    let (mut outline, mut bodies, mut functions) = (String::new(), String::new(), Vec::new());
    let mut lines =
        source.lines().filter(|line| !matches!(line.trim_start().bytes().next(), None | Some(b'#'))).peekable();
    let (mut attributes, mut owner, mut is_in_trait) = (String::new(), None, false);
    while let Some(line) = lines.next() {
        let (words, margin) = (line.trim_start(), indentation(line));
        if words.starts_with('@') {
            attributes += &format!("{line}\n");
            continue;
        }
        let item = words.trim_start_matches("pub ");
        if margin == 0 {
            (owner, is_in_trait) = (item.starts_with("impl").then_some(outline.len()), item.starts_with("trait "));
        }
        let text = std::mem::take(&mut attributes) + line + "\n";
        let Some(signature) = item.strip_prefix("def ").filter(|_| !is_in_trait) else {
            outline += &text;
            continue;
        };
        let (name, start) = (signature.split(['(', '<']).next().unwrap_or_default(), bodies.len());
        bodies += &text;
        let is_inside = |line: &&str| {
            indentation(line) > margin
                || indentation(line) == margin && (line.trim() == "end" || line.trim().starts_with(')'))
        };
        while let Some(line) = lines.next_if(is_inside) {
            bodies += &format!("{line}\n");
        }
        functions.push((name, item != words, owner, start, bodies.len()));
    }
    let length = outline.len();
    let functions: Vec<_> = functions
        .into_iter()
        .map(|(name, is_public, owner, start, end)| (name, is_public, owner, length + start, length + end))
        .collect();
    format!("text: {:?}, outline: {length}, functions: &{functions:?}", outline + &bodies)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
