wit_bindgen::generate!({ path: "guests/floor.wit", world: "lookups" });

struct Plugin;

impl Guest for Plugin {
    fn look_up(times: i64) -> i64 {
        (0..times).map(|_| get("user:1042").len() as i64).sum()
    }
}

export!(Plugin);
