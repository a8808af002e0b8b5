use std::collections::HashMap;
use std::iter::Peekable;
use std::str::Lines;

enum Block<'a> {
    Heading(usize, &'a str),
    Paragraph(String),
    Code(&'a str, String),
    Quote(String),
    Items(bool, Vec<&'a str>),
    Table(Vec<Vec<&'a str>>),
    Rule,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn is_safe_link(target: &str) -> bool {
    !target.contains(':') || target.starts_with("https://") || target.starts_with("mailto:")
}

fn span(text: &str) -> Option<(String, &str)> {
    if let Some(text) = text.strip_prefix('`') {
        let (code, rest) = text.split_once('`')?;
        Some((format!("<code>{}</code>", escape(code)), rest))
    } else if let Some(text) = text.strip_prefix("**") {
        let (inner, rest) = text.split_once("**")?;
        Some((format!("<strong>{}</strong>", inline(inner)), rest))
    } else if let Some(text) = text.strip_prefix('*') {
        let (inner, rest) = text.split_once('*')?;
        Some((format!("<em>{}</em>", inline(inner)), rest))
    } else {
        let (label, after) = text[1..].split_once("](")?;
        let (target, rest) = after.split_once(')')?;
        if is_safe_link(target) {
            Some((format!("<a href=\"{}\">{}</a>", escape(target), inline(label)), rest))
        } else {
            Some((inline(label), rest))
        }
    }
}

fn inline(mut rest: &str) -> String {
    let mut html = String::new();
    let mut at = 0;
    while at < rest.len() {
        let found = if matches!(rest.as_bytes()[at], b'`' | b'*' | b'[') { span(&rest[at..]) } else { None };
        match found {
            Some((rendered, after)) => {
                html += &escape(&rest[..at]);
                html += &rendered;
                (rest, at) = (after, 0);
            }
            None => at += 1,
        }
    }
    html + &escape(rest)
}

fn heading(line: &str) -> Option<Block<'_>> {
    let (marks, title) = line.split_once(' ')?;
    (!marks.is_empty() && "######".starts_with(marks)).then(|| Block::Heading(marks.len(), title.trim()))
}

fn item(line: &str, numbered: bool) -> Option<&str> {
    if !numbered {
        return line.strip_prefix("- ");
    }
    let (number, text) = line.split_once(". ")?;
    number.parse::<i64>().ok().map(|_| text)
}

fn cells(line: &str) -> Option<Vec<&str>> {
    Some(line.strip_prefix('|')?.strip_suffix('|')?.split('|').map(str::trim).collect())
}

fn gather<'a, T>(lines: &mut Peekable<Lines<'a>>, read: impl Fn(&'a str) -> Option<T>) -> Vec<T> {
    let mut found = Vec::new();
    while let Some(value) = lines.peek().and_then(|line| read(line)) {
        found.push(value);
        lines.next();
    }
    found
}

fn parse(text: &str) -> Vec<Block<'_>> {
    let mut lines = text.lines().peekable();
    let mut blocks = Vec::new();
    while let Some(&line) = lines.peek() {
        if line.trim().is_empty() {
            lines.next();
        } else if let Some(title) = heading(line) {
            blocks.push(title);
            lines.next();
        } else if line == "---" {
            blocks.push(Block::Rule);
            lines.next();
        } else if let Some(language) = line.strip_prefix("```") {
            lines.next();
            blocks.push(Block::Code(language, gather(&mut lines, |next| (next != "```").then_some(next)).join("\n")));
            lines.next();
        } else if line.starts_with("> ") {
            blocks.push(Block::Quote(gather(&mut lines, |next| next.strip_prefix("> ")).join(" ")));
        } else if item(line, false).is_some() || item(line, true).is_some() {
            let numbered = !line.starts_with("- ");
            blocks.push(Block::Items(numbered, gather(&mut lines, |next| item(next, numbered))));
        } else if cells(line).is_some() {
            let mut rows = gather(&mut lines, cells);
            rows.retain(|row| !row[0].starts_with("--"));
            blocks.push(Block::Table(rows));
        } else {
            let prose = gather(&mut lines, |next| Some(next.trim()).filter(|next| !next.is_empty()));
            blocks.push(Block::Paragraph(prose.join(" ")));
        }
    }
    blocks
}

fn anchor(title: &str, used: &mut HashMap<String, i64>) -> String {
    let mut name = String::new();
    for word in title.to_lowercase().split_whitespace() {
        let length = word.bytes().take_while(u8::is_ascii_alphanumeric).count();
        if length > 0 && name.len() < 40 {
            name += if name.is_empty() { "" } else { "-" };
            name += &word[..length];
        }
    }
    let count = used.entry(name.clone()).or_insert(0);
    *count += 1;
    if *count == 1 { name } else { format!("{name}-{count}") }
}

fn wrap(tag: &str, html: &str) -> String {
    format!("<{tag}>{html}</{tag}>")
}

fn wrap_each(tag: &str, texts: &[&str]) -> String {
    texts.iter().map(|text| wrap(tag, &inline(text))).collect()
}

fn table(rows: &[Vec<&str>]) -> String {
    let mut html = String::new();
    for row in rows {
        html += &wrap("tr", &wrap_each(if html.is_empty() { "th" } else { "td" }, row));
    }
    wrap("table", &html)
}

fn code_block(language: &str, code: &str) -> String {
    if language.is_empty() {
        wrap("pre", &wrap("code", &escape(code)))
    } else {
        wrap("pre", &format!("<code class=\"language-{}\">{}</code>", escape(language), escape(code)))
    }
}

pub fn render(text: &str) -> String {
    let mut used = HashMap::new();
    let mut contents = String::new();
    let mut body = String::new();
    for block in parse(text) {
        body += &match block {
            Block::Heading(level, title) => {
                let name = anchor(title, &mut used);
                if level <= 2 {
                    contents += &wrap("li", &format!("<a href=\"#{name}\">{}</a>", inline(title)));
                }
                format!("<h{level} id=\"{name}\">{}</h{level}>", inline(title))
            }
            Block::Paragraph(prose) => wrap("p", &inline(&prose)),
            Block::Code(language, code) => code_block(language, &code),
            Block::Quote(prose) => wrap("blockquote", &inline(&prose)),
            Block::Items(numbered, items) => wrap(if numbered { "ol" } else { "ul" }, &wrap_each("li", &items)),
            Block::Table(rows) => table(&rows),
            Block::Rule => "<hr>".into(),
        };
        body += "\n";
    }
    let minutes = text.split_whitespace().count().div_ceil(200);
    format!("{}\n<p>{minutes} min read</p>\n{body}", wrap("nav", &wrap("ul", &contents)))
}
