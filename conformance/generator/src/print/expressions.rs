//! Writes expressions, with as few parentheses and annotations as the language should need.

use super::Printer;
use crate::tree::{Expr, Home, Literal, Mode, Op, Operator, Pattern, Signature};
use crate::types::{Head, OPTION, RESULT, Ty, Width};

/// How tightly each form binds. Binary operators lie between `NOT` and `UNARY`.
const LOOSEST: u8 = 0;
const OR: u8 = 1;
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const UNARY: u8 = 11;
const POSTFIX: u8 = 12;

fn spelling(operator: Operator) -> (&'static str, u8) {
    match operator {
        Operator::Or => ("or", OR),
        Operator::And => ("and", 2),
        Operator::Equal => ("==", COMPARISON),
        Operator::NotEqual => ("!=", COMPARISON),
        Operator::Less => ("<", COMPARISON),
        Operator::LessOrEqual => ("<=", COMPARISON),
        Operator::Greater => (">", COMPARISON),
        Operator::GreaterOrEqual => (">=", COMPARISON),
        Operator::BitOr => ("|", 5),
        Operator::BitXor => ("^", 6),
        Operator::BitAnd => ("&", 7),
        Operator::ShiftLeft => ("<<", 8),
        Operator::ShiftRight => (">>", 8),
        Operator::Add => ("+", 9),
        Operator::Subtract => ("-", 9),
        Operator::Multiply => ("*", 10),
        Operator::Divide => ("/", 10),
        Operator::Remainder => ("%", 10),
    }
}

fn tightness(expr: &Expr) -> u8 {
    match &expr.op {
        Op::Binary(operator) => spelling(*operator).1,
        Op::Otherwise => OR,
        Op::Not => NOT,
        Op::Negate | Op::Literal(Literal::Int(..0)) => UNARY,
        Op::Literal(Literal::Float(x)) if x.is_sign_negative() => UNARY,
        Op::Closure(_) | Op::If | Op::Match(_) | Op::Try(_) | Op::Break | Op::Continue | Op::Return | Op::Throw => {
            LOOSEST
        }
        _ if is_statement(expr) => LOOSEST,
        _ => POSTFIX,
    }
}

fn is_statement(expr: &Expr) -> bool {
    matches!(expr.op, Op::Block | Op::Let { .. } | Op::Assign(_) | Op::AssignEach(_) | Op::While | Op::For(_))
}

fn diverges(expr: &Expr) -> bool {
    match expr.op {
        Op::Block => expr.args.last().is_some_and(diverges),
        _ => matches!(expr.op, Op::Break | Op::Continue | Op::Return | Op::Throw | Op::Panic),
    }
}

/// Whether the expression's text says its whole type, with nothing expected of it.
fn is_evident(expr: &Expr) -> bool {
    let args = &expr.args;
    let first_that_ends =
        |branches: &mut dyn Iterator<Item = &Expr>| branches.filter(|b| !diverges(b)).take(1).any(is_evident);
    match (&expr.op, expr.ty.head) {
        (Op::Literal(_), head) => matches!(head, Head::Bool | Head::Text | Head::F64 | Head::Int(Width::INT)),
        (Op::Build, Head::Tuple) => args.iter().all(is_evident),
        (Op::Build, Head::List | Head::Set | Head::Map) => {
            !args.is_empty() && args.iter().take(expr.ty.args.len()).all(is_evident)
        }
        (Op::Variant(_), Head::Declared(OPTION)) => args.iter().any(is_evident),
        (Op::Struct(_) | Op::Variant(_), _) => expr.ty.args.is_empty(),
        (Op::Closure(_), head) => head == Head::Function(0) && is_evident(&args[0]),
        (Op::Negate, _) => is_evident(&args[0]),
        (Op::Binary(operator), _) => operator.compares() || is_evident(&args[0]) || takes_other_type(expr),
        // The branches of a statement may end in values of any type, which only an expected `()` drops.
        (Op::Block | Op::If | Op::Match(_) | Op::Try(_), _) if expr.ty.is_unit() => false,
        (Op::Block, _) => args.last().is_some_and(is_evident),
        (Op::If, _) => first_that_ends(&mut args.chunks(2).filter_map(<[Expr]>::last)),
        (Op::Match(_), _) => first_that_ends(&mut args.iter().skip(2).step_by(2)),
        (Op::Try(_), _) => first_that_ends(&mut args.iter()),
        _ => !diverges(expr),
    }
}

/// Whether the left side is a number that takes the type of the right.
fn takes_other_type(binary: &Expr) -> bool {
    matches!(binary.op, Op::Binary(operator) if !operator.shifts())
        && matches!(binary.args[0].op, Op::Literal(_))
        && is_evident(&binary.args[1])
}

impl Printer<'_> {
    /// The lines of a block, or one expression on a line of its own.
    pub(super) fn body(&mut self, body: &Expr) {
        let statements = if let Op::Block = body.op { &body.args[..] } else { std::slice::from_ref(body) };
        self.indented(|printer| {
            for statement in statements {
                printer.line("");
                printer.statement(statement);
            }
            if statements.is_empty() {
                printer.line("()");
            }
        });
    }

    /// An expression of which its type is expected.
    pub(super) fn checked(&mut self, expr: &Expr) {
        if is_statement(expr) { self.block(|printer| printer.body(expr)) } else { self.statement(expr) }
    }

    /// An expression of which nothing is expected.
    fn inferred(&mut self, expr: &Expr) {
        match (&expr.op, expr.ty.head) {
            _ if is_evident(expr) => self.checked(expr),
            (Op::Literal(Literal::Int(n)), Head::Int(width)) if Width::INT.holds(*n) => {
                self.operand(&Expr::int(*n), POSTFIX, true);
                self.put(format!(".to_{}()", width.name()));
            }
            _ => self.block(|printer| {
                printer.indented(|printer| {
                    // Its place in the text makes the name unique.
                    let name = format!("typed{}", printer.out.len());
                    printer.line(format!("{name}: "));
                    printer.ty(&expr.ty);
                    printer.put(" = ");
                    printer.checked(expr);
                    printer.line(name);
                });
            }),
        }
    }

    /// Statements where an expression belongs. Only an arm or a closure can open a block.
    fn block(&mut self, lines: impl FnOnce(&mut Self)) {
        self.put("(match 0");
        self.line("_ -> do");
        lines(self);
        self.line("end");
        self.line("end)");
    }

    fn operand(&mut self, expr: &Expr, least: u8, expected: bool) {
        let write = if expected { Self::checked } else { Self::inferred };
        let is_wrapped = is_statement(expr) || !(expected || is_evident(expr));
        if tightness(expr) < least && !is_wrapped { self.enclosed("()", [expr], write) } else { write(self, expr) }
    }

    /// What follows `->` or a closure's parameters.
    fn arm(&mut self, body: &Expr) {
        if is_statement(body) {
            self.put("do");
            self.body(body);
            self.line("end");
        } else {
            self.statement(body);
        }
    }

    fn statement(&mut self, expr: &Expr) {
        let args = &expr.args[..];
        match &expr.op {
            Op::Literal(literal) => self.literal(literal),
            Op::Local(name) => self.name(*name),
            Op::Function(id) => self.put(format!("f{id}")),
            Op::Build => self.build(expr),
            Op::Struct(_) | Op::Variant(_) => self.construct(expr),
            Op::Closure(_) => self.closure(expr, true),
            Op::Field(position) => {
                self.operand(&args[0], POSTFIX, false);
                self.put(format!(".{}{position}", if args[0].ty.head == Head::Tuple { "" } else { "f" }));
            }
            Op::Index | Op::Entry | Op::Apply => {
                // `a.f(x)` would be a method.
                let is_field = matches!((&expr.op, &args[0].op), (Op::Apply, Op::Field(_)));
                self.operand(&args[0], POSTFIX + u8::from(is_field), false);
                self.put(if let Op::Entry = expr.op { ".entry" } else { "" });
                self.enclosed(if let Op::Index = expr.op { "[]" } else { "()" }, &args[1..], Self::checked);
            }
            Op::Var => {
                self.put("var ");
                self.checked(&args[0]);
            }
            Op::Negate => {
                self.put("-");
                self.operand(&args[0], POSTFIX + u8::from(matches!(args[0].op, Op::Literal(_))), true);
            }
            Op::Not => {
                self.put("not ");
                self.operand(&args[0], NOT, true);
            }
            Op::Binary(operator) => {
                let (symbol, level) = spelling(*operator);
                let expected = !operator.compares() || takes_other_type(expr);
                self.operand(&args[0], level + u8::from(operator.compares() || level == OR), expected);
                self.put(format!(" {symbol} "));
                self.operand(&args[1], level + u8::from(level != OR), !operator.shifts());
            }
            Op::Otherwise => {
                self.operand(&args[0], OR + 1, false);
                self.put(" or ");
                self.operand(&args[1], if diverges(&args[1]) { LOOSEST } else { OR }, true);
            }
            Op::Call(id) => {
                let function = &self.module.functions[*id];
                match function.home {
                    Home::Constant => self.put(format!("CONST_{id}")),
                    home => self.call(&format!("f{id}"), home == Home::Method, &function.signature, args),
                }
            }
            Op::Member(member) => self.call(&member.name, member.is_method(), &member.signature, args),
            Op::Block => self.checked(expr),
            Op::Let { pattern, mutable } => self.binding(pattern, *mutable, &args[0]),
            Op::Assign(operator) => {
                self.checked(&args[0]);
                self.put(format!(" {}= ", operator.map_or("", |operator| spelling(operator).0)));
                self.operand(&args[1], LOOSEST, !operator.is_some_and(Operator::shifts));
            }
            Op::AssignEach(names) => {
                self.enclosed("()", names.iter().copied(), Self::name);
                self.put(" = ");
                self.inferred(&args[0]);
            }
            Op::If | Op::Match(_) | Op::While | Op::For(_) | Op::Try(_) => {
                self.control(expr);
                self.line("end");
            }
            Op::Break => self.put("break"),
            Op::Continue => self.put("continue"),
            Op::Return => {
                self.put("return ");
                self.operand(&args[0], OR + 1, !self.in_closure);
            }
            Op::Throw => {
                self.put("throw ");
                self.operand(&args[0], OR + 1, false);
            }
            Op::Panic => self.put("panic(\"stop\")"),
        }
    }

    /// All but the `end`.
    fn control(&mut self, expr: &Expr) {
        let args = &expr.args[..];
        match &expr.op {
            Op::If | Op::While => {
                for (position, part) in args.chunks(2).enumerate() {
                    match (position, part.len()) {
                        (0, _) => self.put(if let Op::If = expr.op { "if " } else { "while " }),
                        (_, 2) => self.line("elsif "),
                        _ => self.line("else"),
                    }
                    if part.len() == 2 {
                        self.operand(&part[0], OR, true);
                    }
                    self.body(&part[part.len() - 1]);
                }
            }
            Op::Match(patterns) => {
                self.put("match ");
                self.operand(&args[0], OR, false);
                self.indented(|printer| {
                    for (pattern, arm) in patterns.iter().zip(args[1..].chunks(2)) {
                        printer.line("");
                        printer.pattern(pattern);
                        if !arm[0].is_true() {
                            printer.put(" if ");
                            printer.operand(&arm[0], OR, true);
                        }
                        printer.put(" -> ");
                        printer.arm(&arm[1]);
                    }
                });
            }
            Op::For(pattern) => {
                self.put("for ");
                self.pattern(pattern);
                self.put(" in ");
                self.operand(&args[0], COMPARISON + 1, false);
                if let [_, to, _] = args {
                    self.put("..");
                    self.operand(to, COMPARISON + 1, true);
                }
                self.body(&args[args.len() - 1]);
            }
            Op::Try(catches) => {
                self.put("try");
                self.body(&args[0]);
                for ((name, error), handler) in catches.iter().zip(&args[1..]) {
                    self.line(format!("catch v{name}: "));
                    self.ty(&self.module.errors[*error]);
                    self.body(handler);
                }
            }
            _ => unreachable!("not a form with an `end`"),
        }
    }

    fn binding(&mut self, pattern: &Pattern, mutable: bool, value: &Expr) {
        self.put(if mutable { "var " } else { "" });
        self.pattern(pattern);
        let annotated = matches!(pattern, Pattern::Bind(name) if name % 4 == 0 || !is_evident(value));
        if annotated {
            self.put(": ");
            self.ty(&value.ty);
        }
        self.put(" = ");
        self.operand(value, LOOSEST, annotated);
    }

    fn call(&mut self, name: &str, is_method: bool, signature: &Signature, args: &[Expr]) {
        // An argument's type is expected once earlier arguments have settled every type parameter in it.
        let mut settled = 0;
        let mut arguments = signature.parameters.iter().zip(args).map(|((mode, ty), arg)| {
            let expected = ty.parameters() & !settled == 0;
            settled |= ty.parameters();
            (*mode, arg, expected)
        });
        if is_method && let Some((_, receiver, _)) = arguments.next() {
            self.operand(if let Op::Var = receiver.op { &receiver.args[0] } else { receiver }, POSTFIX, false);
            self.put(".");
        }
        self.put(name);
        self.enclosed("()", arguments, |printer, (mode, arg, expected)| match arg.op {
            Op::Closure(_) if mode == Mode::Through => printer.closure(arg, expected),
            _ => printer.operand(arg, LOOSEST, expected),
        });
    }

    fn closure(&mut self, closure: &Expr, result_expected: bool) {
        let Op::Closure(names) = &closure.op else { unreachable!("not a closure") };
        self.enclosed("||", names.iter().zip(&closure.ty.args), |printer, (name, ty)| {
            printer.put(format!("v{name}: "));
            printer.ty(ty);
        });
        self.put(" ");
        let outer = std::mem::replace(&mut self.in_closure, true);
        let body = &closure.args[0];
        if result_expected || is_evident(body) {
            self.arm(body)
        } else {
            self.inferred(body)
        }
        self.in_closure = outer;
    }

    fn build(&mut self, expr: &Expr) {
        let args = &expr.args[..];
        match expr.ty.head {
            Head::Text => {
                self.put("\"");
                for part in args {
                    if let Op::Literal(Literal::Text(text)) = &part.op {
                        self.put(escape(text));
                    } else {
                        self.put("#");
                        self.enclosed("{}", [part], Self::inferred);
                    }
                }
                self.put("\"");
            }
            Head::Map => self.enclosed("{}", args.chunks(2), |printer, pair| {
                printer.separated(": ", pair, |printer, part| printer.operand(part, OR, true));
            }),
            Head::Set | Head::Bytes => {
                self.put(if expr.ty.head == Head::Set { "Set" } else { "bytes" });
                self.put(if args.is_empty() { ".new" } else { ".from" });
                let list = (!args.is_empty()).then_some(args);
                self.enclosed("()", list, |printer, list| printer.enclosed("[]", list, Self::checked));
            }
            head => self.enclosed(if head == Head::List { "[]" } else { "()" }, args, Self::checked),
        }
    }

    fn construct(&mut self, expr: &Expr) {
        let Head::Declared(id) = expr.ty.head else { unreachable!("only a declared type has a constructor") };
        match &expr.op {
            Op::Variant(variant) => {
                if id > RESULT && variant % 2 == 0 {
                    self.put(format!("{}.", self.module.declarations[id].name));
                }
                self.variant(id, *variant, &expr.args, Self::checked);
            }
            Op::Struct(fields) => {
                self.ty(&Ty::plain(expr.ty.head));
                self.enclosed("()", fields.iter().zip(&expr.args), |printer, (field, value)| {
                    printer.put(format!("f{field}: "));
                    printer.checked(value);
                });
            }
            _ => unreachable!("not a constructor"),
        }
    }

    fn variant<T>(&mut self, id: usize, variant: usize, fields: &[T], each: impl Fn(&mut Self, &T)) {
        self.types.insert(id);
        self.put(&self.module.declarations[id].variants[variant].name);
        if !fields.is_empty() {
            self.enclosed("()", fields, each);
        }
    }

    fn literal(&mut self, literal: &Literal) {
        self.put(match literal {
            Literal::Bool(value) => value.to_string(),
            Literal::Int(n @ 256..) if n % 2 == 1 => format!("{n:#x}"),
            Literal::Int(n) => n.to_string(),
            Literal::Float(x) => format!("{x:?}"),
            Literal::Text(text) => format!("\"{}\"", escape(text)),
        });
    }

    fn pattern(&mut self, pattern: &Pattern) {
        match pattern {
            Pattern::Any => self.put("_"),
            Pattern::Bind(name) => self.name(*name),
            Pattern::Literal(literal) => self.literal(literal),
            Pattern::Tuple(parts) => self.enclosed("()", parts, Self::pattern),
            Pattern::Variant(id, variant, parts) => self.variant(*id, *variant, parts, Self::pattern),
            Pattern::Either(options) => self.separated(" | ", options, Self::pattern),
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
