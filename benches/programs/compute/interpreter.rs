use Expr::*;
use Operator::*;

enum Operator {
    Add,
    Multiply,
    Divide,
    Remainder,
    Less,
}

enum Expr {
    Number(i64),
    Variable(usize),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Assign(usize, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    While(Box<Expr>, Box<Expr>),
    Block(Vec<Expr>),
}

fn evaluate(expr: &Expr, variables: &mut [i64]) -> i64 {
    match expr {
        Number(n) => *n,
        Variable(slot) => variables[*slot],
        Binary(operator, left, right) => {
            let a = evaluate(left, variables);
            let b = evaluate(right, variables);
            match operator {
                Add => a + b,
                Multiply => a * b,
                Divide => a / b,
                Remainder => a % b,
                Less => i64::from(a < b),
            }
        }
        Assign(slot, source) => {
            let value = evaluate(source, variables);
            variables[*slot] = value;
            value
        }
        If(condition, yes, no) => evaluate(if evaluate(condition, variables) != 0 { yes } else { no }, variables),
        While(condition, body) => {
            while evaluate(condition, variables) != 0 {
                evaluate(body, variables);
            }
            0
        }
        Block(steps) => steps.iter().fold(0, |_, step| evaluate(step, variables)),
    }
}

fn binary(operator: Operator, left: Expr, right: Expr) -> Expr {
    Binary(operator, left.into(), right.into())
}

fn increment(slot: usize) -> Expr {
    Assign(slot, binary(Add, Variable(slot), Number(1)).into())
}

pub fn run(limit: i64) -> String {
    let (start, n, steps) = (0, 1, 2);
    let next = If(
        binary(Remainder, Variable(n), Number(2)).into(),
        binary(Add, binary(Multiply, Variable(n), Number(3)), Number(1)).into(),
        binary(Divide, Variable(n), Number(2)).into(),
    );
    let step = Block(vec![Assign(n, next.into()), increment(steps)]);
    let descend = While(binary(Less, Number(1), Variable(n)).into(), step.into());
    let each = Block(vec![Assign(n, Variable(start).into()), descend, increment(start)]);
    let program = Block(vec![While(binary(Less, Variable(start), Number(limit)).into(), each.into()), Variable(steps)]);
    evaluate(&program, &mut [0; 3]).to_string()
}
