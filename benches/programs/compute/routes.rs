use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};

struct Road {
    to: i64,
    minutes: i64,
}

type Roads = HashMap<i64, Vec<Road>>;

fn town(side: i64) -> Roads {
    let (mut roads, mut seed) = (Roads::new(), 1);
    for place in 0..side * side {
        for other in [place + 1, place + side] {
            if other < side * side {
                seed = seed * 48271 % 2147483647;
                roads.entry(place).or_default().push(Road { to: other, minutes: seed % 20 + 1 });
                roads.entry(other).or_default().push(Road { to: place, minutes: seed % 20 + 1 });
            }
        }
    }
    roads
}

fn quickest(roads: &Roads, from: i64) -> HashMap<i64, i64> {
    let (mut best, mut waiting) = (HashMap::from([(from, 0)]), BinaryHeap::from([Reverse((0, from))]));
    while let Some(Reverse((minutes, place))) = waiting.pop() {
        if minutes > best[&place] {
            continue;
        }
        for road in &roads[&place] {
            let arrival = minutes + road.minutes;
            if best.get(&road.to).is_none_or(|known| arrival < *known) {
                best.insert(road.to, arrival);
                waiting.push(Reverse((arrival, road.to)));
            }
        }
    }
    best
}

fn fewest_turns(roads: &Roads, from: i64, to: i64) -> i64 {
    let (mut seen, mut queue) = (HashSet::from([from]), VecDeque::from([(from, 0)]));
    while let Some((place, turns)) = queue.pop_front() {
        if place == to {
            return turns;
        }
        for road in &roads[&place] {
            if seen.insert(road.to) {
                queue.push_back((road.to, turns + 1));
            }
        }
    }
    -1
}

pub fn run(side: i64) -> String {
    let (roads, last) = (town(side), side * side - 1);
    let best = quickest(&roads, 0);
    format!("{} {} {}", best[&last], best.values().sum::<i64>(), fewest_turns(&roads, 0, last))
}
