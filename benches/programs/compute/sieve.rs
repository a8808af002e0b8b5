pub fn run(limit: i64) -> String {
    let mut composite = vec![false; limit as usize + 1];
    let mut count = 0;
    for i in 2..limit + 1 {
        if !composite[i as usize] {
            count += 1;
            let mut multiple = i * i;
            while multiple <= limit {
                composite[multiple as usize] = true;
                multiple += i;
            }
        }
    }
    count.to_string()
}
