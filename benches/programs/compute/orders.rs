use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Item {
    count: i64,
    price: f64,
    sku: String,
}

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    id: i64,
    items: Vec<Item>,
    paid: bool,
    tags: Vec<String>,
}

pub fn run(text: &str) -> String {
    let mut orders: Vec<Order> = serde_json::from_str(text).unwrap();
    for order in &mut orders {
        let total: f64 = order.items.iter().map(|item| item.price * item.count as f64).sum();
        if total > 500.0 && !order.paid {
            order.tags.push("review".into());
        }
    }
    serde_json::to_string(&orders).unwrap()
}
