use std::f64::consts::PI;

const SOLAR_MASS: f64 = 4.0 * PI * PI;
const DAYS: f64 = 365.24;

#[derive(Clone, Copy)]
struct Body {
    x: f64,
    y: f64,
    z: f64,
    vx: f64,
    vy: f64,
    vz: f64,
    mass: f64,
}

fn body(x: f64, y: f64, z: f64, vx: f64, vy: f64, vz: f64, mass: f64) -> Body {
    Body { x, y, z, vx: vx * DAYS, vy: vy * DAYS, vz: vz * DAYS, mass: mass * SOLAR_MASS }
}

fn solar_system() -> Vec<Body> {
    #[rustfmt::skip]
    let mut bodies = vec![
        body(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0),
        body(4.841431442464721, -1.1603200440274284, -0.10362204447112311,
            0.001660076642744037, 0.007699011184197404, -6.90460016972063e-5, 9.547919384243266e-4),
        body(8.34336671824458, 4.124798564124305, -0.4035234171143214,
            -0.002767425107268624, 0.004998528012349172, 2.3041729757376393e-5, 2.858859806661308e-4),
        body(12.894369562139131, -15.111151401698631, -0.22330757889265573,
            0.002964601375647612, 0.0023784717395948095, -2.9658956854023756e-5, 4.366244043351563e-5),
        body(15.379697114850917, -25.919314609987964, 0.17925877295037118,
            0.0026806777249038932, 0.001628241700382423, -9.515922545197159e-5, 5.1513890204661145e-5),
    ];
    for i in 1..bodies.len() {
        let planet = bodies[i];
        bodies[0].vx -= planet.vx * planet.mass / SOLAR_MASS;
        bodies[0].vy -= planet.vy * planet.mass / SOLAR_MASS;
        bodies[0].vz -= planet.vz * planet.mass / SOLAR_MASS;
    }
    bodies
}

fn energy(bodies: &[Body]) -> f64 {
    let mut total = 0.0;
    for (i, a) in bodies.iter().enumerate() {
        total += 0.5 * a.mass * (a.vx * a.vx + a.vy * a.vy + a.vz * a.vz);
        for b in &bodies[i + 1..] {
            let (dx, dy, dz) = (a.x - b.x, a.y - b.y, a.z - b.z);
            total -= a.mass * b.mass / (dx * dx + dy * dy + dz * dz).sqrt();
        }
    }
    total
}

fn advance(bodies: &mut [Body], dt: f64) {
    for i in 0..bodies.len() {
        for j in i + 1..bodies.len() {
            let dx = bodies[i].x - bodies[j].x;
            let dy = bodies[i].y - bodies[j].y;
            let dz = bodies[i].z - bodies[j].z;
            let squared = dx * dx + dy * dy + dz * dz;
            let magnitude = dt / (squared * squared.sqrt());
            let pull_i = bodies[i].mass * magnitude;
            let pull_j = bodies[j].mass * magnitude;
            bodies[i].vx -= dx * pull_j;
            bodies[i].vy -= dy * pull_j;
            bodies[i].vz -= dz * pull_j;
            bodies[j].vx += dx * pull_i;
            bodies[j].vy += dy * pull_i;
            bodies[j].vz += dz * pull_i;
        }
    }
    for body in bodies {
        body.x += dt * body.vx;
        body.y += dt * body.vy;
        body.z += dt * body.vz;
    }
}

pub fn run(steps: i64) -> String {
    let mut bodies = solar_system();
    let before = energy(&bodies);
    for _ in 0..steps {
        advance(&mut bodies, 0.01);
    }
    format!("{before:.9} {:.9}", energy(&bodies))
}
