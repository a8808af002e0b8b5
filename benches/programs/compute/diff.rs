enum Change<'a> {
    Kept(&'a str),
    Added(&'a str),
    Removed(&'a str),
}

fn changes<'a>(old: &[&'a str], new: &'a [String]) -> Vec<Change<'a>> {
    let mut common = vec![vec![0i64; new.len() + 1]; old.len() + 1];
    for i in 0..old.len() {
        for j in 0..new.len() {
            common[i + 1][j + 1] =
                if old[i] == new[j] { common[i][j] + 1 } else { common[i][j + 1].max(common[i + 1][j]) };
        }
    }
    let (mut found, mut i, mut j) = (Vec::new(), old.len(), new.len());
    while i > 0 || j > 0 {
        if i > 0 && j > 0 && old[i - 1] == new[j - 1] {
            found.push(Change::Kept(old[i - 1]));
            (i, j) = (i - 1, j - 1);
        } else if j > 0 && (i == 0 || common[i][j - 1] >= common[i - 1][j]) {
            found.push(Change::Added(&new[j - 1]));
            j -= 1;
        } else {
            found.push(Change::Removed(old[i - 1]));
            i -= 1;
        }
    }
    found.reverse();
    found
}

pub fn run(text: &str) -> String {
    let old: Vec<&str> = text.lines().collect();
    let kept = old.iter().enumerate().filter(|(number, _)| number % 17 != 3);
    let new: Vec<String> =
        kept.map(|(number, line)| if number % 11 == 5 { line.to_uppercase() } else { line.to_string() }).collect();
    let shown = changes(&old, &new).into_iter().map(|change| match change {
        Change::Kept(line) => format!("  {line}"),
        Change::Added(line) => format!("+ {line}"),
        Change::Removed(line) => format!("- {line}"),
    });
    shown.collect::<Vec<_>>().join("\n")
}
