//! An actor: a total that survives its own panics, and reloads.

hanki_sdk::implement!("examples/tally.wit");

/// The first byte of a snapshot. A later version with more fields would take another, and still read this one.
const FORMAT: u8 = 1;

#[derive(Default)]
struct Tally {
    total: i64,
}

impl Guest for Tally {
    fn add(amount: i64) -> i64 {
        hanki_sdk::report_panics();
        Tally::with(|tally| {
            tally.total += amount;
            hanki_sdk::println!("adding {amount}");
            assert!(tally.total >= 0, "overdrawn");
            tally.total
        })
    }
}

impl hanki_sdk::Actor for Tally {
    fn snapshot(&self) -> Vec<u8> {
        [&[FORMAT][..], &self.total.to_le_bytes()].concat()
    }

    fn restore(snapshot: &[u8]) -> Result<Tally, String> {
        let total = snapshot.strip_prefix(&[FORMAT]).and_then(|total| total.try_into().ok());
        Ok(Tally { total: i64::from_le_bytes(total.ok_or("it is not a tally that this version knows")?) })
    }
}

hanki_sdk::actor!(Tally);
export!(Tally);
