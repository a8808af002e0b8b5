fn count_flips(pile: &mut [usize]) -> i64 {
    let mut flips = 0;
    while pile[0] != 0 {
        let (mut low, mut high) = (0, pile[0]);
        while low < high {
            pile.swap(low, high);
            low += 1;
            high -= 1;
        }
        flips += 1;
    }
    flips
}

fn advance(order: &mut [usize], turns: &mut [usize]) -> bool {
    for i in 1..order.len() {
        let first = order[0];
        for j in 0..i {
            order[j] = order[j + 1];
        }
        order[i] = first;
        turns[i] += 1;
        if turns[i] <= i {
            return true;
        }
        turns[i] = 0;
    }
    false
}

pub fn run(n: i64) -> String {
    let n = n as usize;
    let mut order: Vec<usize> = (0..n).collect();
    let mut turns = vec![0; n];
    let mut pile = vec![0; n];
    let (mut checksum, mut most, mut sign) = (0, 0, 1);
    loop {
        pile.copy_from_slice(&order);
        let flips = count_flips(&mut pile);
        checksum += sign * flips;
        most = most.max(flips);
        sign = -sign;
        if !advance(&mut order, &mut turns) {
            return format!("{checksum} {most}");
        }
    }
}
