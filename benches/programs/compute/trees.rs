/// One allocation for each inner node, and none for a leaf.
struct Tree(Option<Box<(Tree, Tree)>>);

fn build(depth: i64) -> Tree {
    Tree((depth > 0).then(|| Box::new((build(depth - 1), build(depth - 1)))))
}

fn size(tree: &Tree) -> i64 {
    match &tree.0 {
        None => 1,
        Some(children) => 1 + size(&children.0) + size(&children.1),
    }
}

pub fn run(deepest: i64) -> String {
    let kept = build(deepest);
    let mut total = 0;
    for depth in (4..=deepest).step_by(2) {
        for _ in 0..1 << (deepest - depth + 4) {
            total += size(&build(depth));
        }
    }
    format!("{total} {}", size(&kept))
}
