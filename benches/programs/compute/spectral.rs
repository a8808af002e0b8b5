fn element(i: i64, j: i64) -> f64 {
    1.0 / ((i + j) * (i + j + 1) / 2 + i + 1) as f64
}

fn times(v: &[f64], at: impl Fn(i64, i64) -> f64) -> Vec<f64> {
    (0..v.len()).map(|i| v.iter().enumerate().map(|(j, x)| at(i as i64, j as i64) * x).sum()).collect()
}

fn times_both(v: &[f64]) -> Vec<f64> {
    times(&times(v, element), |i, j| element(j, i))
}

pub fn run(n: i64) -> String {
    let mut u = vec![1.0; n as usize];
    let mut v = u.clone();
    for _ in 0..10 {
        v = times_both(&u);
        u = times_both(&v);
    }
    let uv: f64 = u.iter().zip(&v).map(|(u, v)| u * v).sum();
    let vv: f64 = v.iter().map(|v| v * v).sum();
    format!("{:.9}", (uv / vv).sqrt())
}
