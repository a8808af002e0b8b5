use std::fmt::Write;

const PRODUCTS: [&str; 7] = ["Nuts & bolts", "Washer", "Pipe <20 mm>", "Hinge", "Wood screw", "Bracket", "Glue"];

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn price(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

pub fn run(rows: i64) -> String {
    let mut page = String::from("<table>\n");
    for row in 0..rows {
        page += if row % 2 == 0 { r#"<tr class="even">"# } else { "<tr>" };
        write!(page, "<td>{row}</td><td>{}</td>", escape(PRODUCTS[row as usize % PRODUCTS.len()])).unwrap();
        writeln!(page, "<td>{}</td></tr>", price(row * 37 % 100_000)).unwrap();
    }
    page + "</table>\n"
}
