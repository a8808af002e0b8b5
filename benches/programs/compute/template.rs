use std::collections::HashMap;

type Scope = HashMap<&'static str, Value>;

enum Value {
    Text(String),
    Number(i64),
    Flag(bool),
    Rows(Vec<Scope>),
}

enum Node {
    Literal(&'static str),
    Variable(&'static str),
    Section(&'static str, Vec<Node>),
}

const LETTER: &str = "Dear {{name}},
{{#member}}As a member you pay no postage.
{{/member}}Order {{order}} holds:
{{#items}}  {{count}} x {{title}} for {{name}}{{#gift}} (gift){{/gift}}
{{/items}}Thank you.
";

const TITLES: [&str; 5] = ["Tea & cake", "Lamp", "Cable <2 m>", "Notebook", "Pencil"];

fn parse(rest: &mut &'static str) -> Vec<Node> {
    let mut nodes = Vec::new();
    while let Some((before, after)) = rest.split_once("{{") {
        let Some((tag, following)) = after.split_once("}}") else { break };
        nodes.push(Node::Literal(before));
        *rest = following;
        if tag.starts_with('/') {
            return nodes;
        }
        nodes.push(match tag.strip_prefix('#') {
            Some(name) => Node::Section(name, parse(rest)),
            None => Node::Variable(tag),
        });
    }
    nodes.push(Node::Literal(rest));
    nodes
}

fn look_up<'a>(scopes: &[&'a Scope], name: &str) -> &'a Value {
    scopes.iter().rev().find_map(|scope| scope.get(name)).unwrap_or(&Value::Flag(false))
}

fn render(nodes: &[Node], scopes: &[&Scope]) -> String {
    let mut out = String::new();
    for node in nodes {
        match node {
            Node::Literal(text) => out += text,
            Node::Variable(name) => match look_up(scopes, name) {
                Value::Text(text) => out += &text.replace('&', "&amp;").replace('<', "&lt;"),
                Value::Number(number) => out += &number.to_string(),
                _ => {}
            },
            Node::Section(name, body) => match look_up(scopes, name) {
                Value::Flag(true) => out += &render(body, scopes),
                Value::Rows(rows) => rows.iter().for_each(|row| out += &render(body, &[scopes, &[row]].concat())),
                _ => {}
            },
        }
    }
    out
}

pub fn run(letters: i64) -> String {
    let nodes = parse(&mut { LETTER });
    let (mut length, mut last) = (0, String::new());
    for order in 0..letters {
        let item = |i: i64| {
            let title = Value::Text(TITLES[(order + i) as usize % TITLES.len()].into());
            Scope::from([("title", title), ("count", Value::Number(i + 1)), ("gift", Value::Flag(i == 2))])
        };
        let scope = Scope::from([
            ("name", Value::Text(format!("Customer {order}"))),
            ("order", Value::Number(order)),
            ("member", Value::Flag(order % 3 == 0)),
            ("items", Value::Rows((0..order % 5 + 1).map(item).collect())),
        ]);
        last = render(&nodes, &[&scope]);
        length += last.len();
    }
    format!("{length} {last}")
}
