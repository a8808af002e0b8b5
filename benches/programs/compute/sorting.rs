struct Player {
    id: i64,
    name: &'static str,
    level: i64,
    score: i64,
}

const NAMES: [&str; 11] = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "yew"];

fn checksum(players: &[Player]) -> i64 {
    players.iter().fold(0, |sum, player| (sum * 31 + player.id) % 1_000_000_007)
}

pub fn run(count: i64) -> String {
    let mut players = Vec::new();
    let mut seed: i64 = 1;
    for id in 0..count {
        seed = seed * 48271 % 2147483647;
        let name = NAMES[seed as usize % NAMES.len()];
        players.push(Player { id, name, level: seed % 60, score: seed / 60 % 100_000 });
    }
    players.sort_by_key(|player| (player.level, -player.score));
    let by_rank = checksum(&players);
    players.sort_by_key(|player| (player.name, player.id));
    format!("{by_rank} {}", checksum(&players))
}
