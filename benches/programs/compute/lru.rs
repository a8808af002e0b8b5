use std::collections::HashMap;

#[derive(Clone, Copy, Default)]
struct Slot {
    key: i64,
    value: i64,
    newer: usize,
    older: usize,
}

struct Cache {
    capacity: usize,
    places: HashMap<i64, usize>,
    slots: Vec<Slot>,
}

impl Cache {
    fn new(capacity: usize) -> Cache {
        Cache { capacity, places: HashMap::new(), slots: vec![Slot::default()] }
    }

    fn unlink(&mut self, place: usize) {
        let slot = self.slots[place];
        self.slots[slot.newer].older = slot.older;
        self.slots[slot.older].newer = slot.newer;
    }

    fn link_as_newest(&mut self, place: usize) {
        let newest = self.slots[0].older;
        self.slots[place].older = newest;
        self.slots[place].newer = 0;
        self.slots[newest].newer = place;
        self.slots[0].older = place;
    }

    fn get(&mut self, key: i64) -> Option<i64> {
        let place = *self.places.get(&key)?;
        self.unlink(place);
        self.link_as_newest(place);
        Some(self.slots[place].value)
    }

    fn add(&mut self, key: i64, value: i64) {
        let slot = Slot { key, value, newer: 0, older: 0 };
        let mut place = self.slots.len();
        if place <= self.capacity {
            self.slots.push(slot);
        } else {
            place = self.slots[0].newer;
            self.unlink(place);
            self.places.remove(&self.slots[place].key);
            self.slots[place] = slot;
        }
        self.places.insert(key, place);
        self.link_as_newest(place);
    }
}

pub fn run(lookups: i64) -> String {
    let mut cache = Cache::new(5000);
    let (mut seed, mut hits, mut sum) = (1_i64, 0_i64, 0);
    for i in 0..lookups {
        seed = seed * 48271 % 2147483647;
        let key = seed / 4 % (if seed % 4 == 0 { 100_000 } else { 3000 }) * 7919;
        match cache.get(key) {
            Some(value) => {
                hits += 1;
                sum += value;
            }
            None => cache.add(key, i),
        }
    }
    format!("{hits} {sum}")
}
