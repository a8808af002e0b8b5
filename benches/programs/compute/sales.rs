use std::collections::{HashMap, HashSet};

#[derive(Default)]
struct Total {
    cents: i64,
    orders: i64,
    customers: HashSet<String>,
    by_product: HashMap<String, i64>,
}

fn fields(line: &str) -> Vec<String> {
    let (mut found, mut field, mut quoted, mut previous) = (Vec::new(), String::new(), false, ' ');
    for character in line.chars() {
        if character == '"' {
            if !quoted && previous == '"' {
                field.push(character);
            }
            quoted = !quoted;
        } else if character == ',' && !quoted {
            found.push(std::mem::take(&mut field));
        } else {
            field.push(character);
        }
        previous = character;
    }
    found.push(field);
    found
}

pub fn run(csv: &str) -> String {
    let mut totals: HashMap<(String, String), Total> = HashMap::new();
    for line in csv.lines().skip(1) {
        let Ok([date, region, customer, product, count, price]) = <[String; 6]>::try_from(fields(line)) else {
            continue;
        };
        let (Ok(count), Ok(price)) = (count.parse::<i64>(), price.parse::<i64>()) else { continue };
        let total = totals.entry((region, date[..7].to_owned())).or_default();
        total.cents += count * price;
        total.orders += 1;
        total.customers.insert(customer);
        *total.by_product.entry(product).or_insert(0) += count * price;
    }
    let mut entries: Vec<_> = totals.iter().collect();
    entries.sort_by_key(|entry| entry.0);
    let mut report = String::new();
    for ((region, month), Total { cents, orders, customers, by_product }) in entries {
        let Some((best, _)) = by_product.iter().max_by_key(|entry| (entry.1, entry.0)) else { continue };
        report += &format!("{region} {month}: {cents} from {orders} orders by {}, led by {best}\n", customers.len());
    }
    report
}
