//! The reference evaluator: the language's rules said as plainly as possible. It shares no code with the compiler.

mod library;
mod numbers;
mod value;

use std::rc::Rc;

use crate::tree::{Expr, Home, Input, Module, Name, Op, Operator, Pattern};
use crate::types::{Head, Ty, Width};
use value::Closure;
pub use value::Value;

/// Steps and copied words that one run may take. This is what makes every accepted program end.
const FUEL: usize = 12_000;
const MOST_CALLS_DEEP: usize = 24;

/// How a call of a program ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned(String),
    Faulted(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Overflow,
    DivisionByZero,
    Shift,
    Conversion,
    Index,
    MissingKey,
    /// Also a failed `unwrap`.
    Panic,
    Assertion,
}

/// Why evaluation leaves an expression without a value.
#[derive(Debug)]
pub enum Stop {
    Break,
    Continue,
    Return(Value),
    Throw(Ty, Value),
    Fault(Fault),
    /// The language leaves the answer open, the fuel ran out, or the shrinker broke the program.
    Undecided,
}

type Flow<T = Value> = Result<T, Stop>;

/// The locals of one call, innermost last.
pub type Frame = Vec<(Name, Value)>;

/// What a program must do with this input, if the language says.
pub fn outcome(module: &Module, entry: usize, input: &Input) -> Option<Outcome> {
    match Machine::new(module, Frame::new()).call(entry, &mut arguments(input)) {
        Ok(Value::Text(text)) => Some(Outcome::Returned(text)),
        Err(Stop::Fault(fault)) => Some(Outcome::Faulted(fault)),
        _ => None,
    }
}

pub fn arguments((small, large, text): &Input) -> [Value; 3] {
    [Value::Int(Width::INT, (*small).into()), Value::Int(Width::INT, (*large).into()), Value::text(text)]
}

/// What more statements do from a frame.
pub struct Trial {
    pub frame: Frame,
    /// The address of every node that was evaluated, sorted.
    pub reached: Vec<*const Expr>,
}

pub fn trial(module: &Module, frame: &Frame, statements: &[Expr]) -> Flow<Trial> {
    let mut machine = Machine { fuel: FUEL / 4, ..Machine::new(module, frame.clone()) };
    statements.iter().try_for_each(|statement| machine.eval(statement).map(drop))?;
    machine.reached.sort_unstable();
    Ok(Trial { frame: machine.frame, reached: machine.reached })
}

struct Machine<'a> {
    module: &'a Module,
    frame: Frame,
    fuel: usize,
    depth: usize,
    reached: Vec<*const Expr>,
}

/// A place whose indexes and defaults have been worked out, but which has not been looked at.
struct Place {
    root: Name,
    steps: Vec<Step>,
}

enum Step {
    Field(usize),
    Index(Value),
    Entry(Value, Value),
}

impl<'a> Machine<'a> {
    fn new(module: &'a Module, frame: Frame) -> Self {
        Machine { module, frame, fuel: FUEL, depth: 0, reached: Vec::new() }
    }

    fn spend(&mut self, amount: usize) -> Flow<()> {
        self.fuel = self.fuel.checked_sub(amount).ok_or(Stop::Undecided)?;
        Ok(())
    }

    fn eval(&mut self, expr: &Expr) -> Flow {
        self.spend(1)?;
        self.reached.push(expr);
        let args = &expr.args[..];
        let value = match &expr.op {
            Op::Literal(literal) => Value::of(literal, &expr.ty),
            Op::Local(name) => {
                let value = self.local(*name)?.clone();
                self.spend(value.weight())?;
                value
            }
            Op::Function(id) => Value::Function(*id),
            Op::Build | Op::Struct(_) | Op::Variant(_) => self.build(expr)?,
            Op::Closure(names) => self.close_over(names, &args[0]),
            Op::Field(position) => step(&mut self.eval(&args[0])?, &Step::Field(*position))?.clone(),
            Op::Index => {
                let mut container = self.eval(&args[0])?;
                step(&mut container, &Step::Index(self.eval(&args[1])?))?.clone()
            }
            Op::Entry | Op::Var => return Err(Stop::Undecided),
            Op::Negate => numbers::negate(self.eval(&args[0])?)?,
            Op::Not => Value::Bool(!self.holds(&args[0])?),
            Op::Binary(Operator::And) => Value::Bool(self.holds(&args[0])? && self.holds(&args[1])?),
            Op::Binary(Operator::Or) => Value::Bool(self.holds(&args[0])? || self.holds(&args[1])?),
            Op::Binary(operator) => numbers::binary(*operator, self.eval(&args[0])?, self.eval(&args[1])?)?,
            Op::Otherwise => match self.eval(&args[0])?.inside() {
                Some(value) => value,
                None => self.eval(&args[1])?,
            },
            Op::Call(id) => self.with_arguments(args, |machine, values| machine.call(*id, values))?,
            Op::Member(member) => {
                self.with_arguments(args, |machine, values| machine.member(&member.name, values, &expr.ty))?
            }
            Op::Apply => {
                let function = self.eval(&args[0])?;
                self.with_arguments(&args[1..], |machine, values| machine.apply(&function, values))?
            }
            Op::Let { pattern, .. } => {
                let value = self.eval(&args[0])?;
                bind(pattern, &value, &mut self.frame);
                Value::UNIT
            }
            Op::Assign(operator) => self.assign(&args[0], *operator, &args[1])?,
            Op::AssignEach(names) => {
                let Value::Tuple(parts) = self.eval(&args[0])? else { return Err(Stop::Undecided) };
                for (name, part) in names.iter().zip(parts) {
                    *self.local(*name)? = part;
                }
                Value::UNIT
            }
            Op::Block => self.scoped(|machine| args.iter().try_fold(Value::UNIT, |_, next| machine.eval(next)))?,
            Op::If => self.choose(args)?,
            Op::Match(patterns) => self.first_arm(patterns, args)?,
            Op::While => {
                while self.holds(&args[0])? && self.round(&Pattern::Any, &Value::UNIT, &args[1])? {}
                Value::UNIT
            }
            Op::For(pattern) => self.walk(pattern, args)?,
            Op::Try(catches) => self.attempt(catches, args)?,
            Op::Break => return Err(Stop::Break),
            Op::Continue => return Err(Stop::Continue),
            Op::Return => return Err(Stop::Return(self.eval(&args[0])?)),
            Op::Throw => return Err(Stop::Throw(args[0].ty.clone(), self.eval(&args[0])?)),
            Op::Panic => return Err(Stop::Fault(Fault::Panic)),
        };
        // Where `()` is expected, a last expression of any type is dropped.
        Ok(if expr.ty.is_unit() { Value::UNIT } else { value })
    }

    fn holds(&mut self, condition: &Expr) -> Flow<bool> {
        Ok(self.eval(condition)?.is_true())
    }

    fn local(&mut self, name: Name) -> Flow<&mut Value> {
        self.frame.iter_mut().rfind(|local| local.0 == name).map(|local| &mut local.1).ok_or(Stop::Undecided)
    }

    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        let before = self.frame.len();
        let result = inside(self);
        self.frame.truncate(before);
        result
    }

    fn build(&mut self, expr: &Expr) -> Flow {
        let parts = expr.args.iter().map(|arg| self.eval(arg)).collect::<Flow<Vec<Value>>>()?;
        Ok(match (&expr.op, expr.ty.head) {
            (Op::Variant(variant), Head::Declared(id)) => Value::Data(id, *variant, parts),
            (Op::Struct(written), Head::Declared(id)) => {
                let defaults = self.module.declarations[id].defaults.iter().enumerate();
                let fields = defaults.map(|(field, default)| match written.iter().position(|&given| given == field) {
                    Some(position) => Ok(parts[position].clone()),
                    None => self.eval(default.as_ref().ok_or(Stop::Undecided)?),
                });
                Value::Data(id, 0, fields.collect::<Flow<_>>()?)
            }
            (_, Head::Text) => Value::Text(parts.iter().map(|part| part.show(self.module)).collect()),
            (_, Head::Tuple) => Value::Tuple(parts),
            (_, Head::Set) => library::set_of(parts),
            (_, Head::Map) => library::map_of(parts.chunks(2)),
            _ => Value::List(parts),
        })
    }

    fn close_over(&mut self, names: &[Name], body: &Expr) -> Value {
        let mut captured = Frame::new();
        body.visit(&mut |expr| {
            if let Op::Local(name) = expr.op {
                captured.extend(self.local(name).ok().map(|value| (name, value.clone())));
            }
        });
        Value::Closure(Rc::new(Closure { captured, names: names.to_vec(), body: body.clone() }))
    }

    fn locate(&mut self, place: &Expr) -> Flow<Place> {
        let args = &place.args;
        if let Op::Local(root) = place.op {
            return Ok(Place { root, steps: Vec::new() });
        }
        let mut located = self.locate(args.first().ok_or(Stop::Undecided)?)?;
        located.steps.push(match place.op {
            Op::Field(position) => Step::Field(position),
            Op::Index => Step::Index(self.eval(&args[1])?),
            Op::Entry => Step::Entry(self.eval(&args[1])?, self.eval(&args[2])?),
            _ => return Err(Stop::Undecided),
        });
        Ok(located)
    }

    fn reach(&mut self, place: &Place) -> Flow<&mut Value> {
        place.steps.iter().try_fold(self.local(place.root)?, step)
    }

    /// Indexes and the value come before the place is looked at or changed.
    fn assign(&mut self, place: &Expr, operator: Option<Operator>, value: &Expr) -> Flow {
        let into_map = matches!(place.op, Op::Index) && place.args[0].ty.head == Head::Map;
        let mut place = self.locate(place)?;
        let value = self.eval(value)?;
        if into_map
            && operator.is_none()
            && let Some(Step::Index(key)) = place.steps.pop()
        {
            place.steps.push(Step::Entry(key, Value::UNIT));
        }
        let target = self.reach(&place)?;
        *target = match operator {
            Some(operator) => numbers::binary(operator, target.clone(), value)?,
            None => value,
        };
        Ok(Value::UNIT)
    }

    /// A `var` argument is copied in after all the others are known, and copied back even when the call throws.
    fn with_arguments(&mut self, args: &[Expr], call: impl FnOnce(&mut Self, &mut [Value]) -> Flow) -> Flow {
        let mut places = Vec::new();
        let mut values = Vec::new();
        for (position, arg) in args.iter().enumerate() {
            if let Op::Var = arg.op {
                places.push((position, self.locate(&arg.args[0])?));
                values.push(Value::UNIT);
            } else {
                values.push(self.eval(arg)?);
            }
        }
        for (position, place) in &places {
            values[*position] = self.reach(place)?.clone();
        }
        let result = call(self, &mut values);
        if let Ok(_) | Err(Stop::Throw(..)) = result {
            for (position, place) in &places {
                *self.reach(place)? = std::mem::replace(&mut values[*position], Value::UNIT);
            }
        }
        result
    }

    fn call(&mut self, id: usize, values: &mut [Value]) -> Flow {
        let function = &self.module.functions[id];
        self.enter(Frame::new(), &function.names, values, &function.body)
    }

    fn apply(&mut self, function: &Value, values: &[Value]) -> Flow {
        let values = &mut values.to_vec();
        match function {
            Value::Function(id) => self.call(*id, values),
            Value::Closure(closure) => self.enter(closure.captured.clone(), &closure.names, values, &closure.body),
            _ => Err(Stop::Undecided),
        }
    }

    /// Leaves in `values` what the parameters held at the end.
    fn enter(&mut self, mut frame: Frame, names: &[Name], values: &mut [Value], body: &Expr) -> Flow {
        if self.depth == MOST_CALLS_DEEP {
            return Err(Stop::Undecided);
        }
        let first = frame.len();
        frame
            .extend(names.iter().zip(&mut *values).map(|(name, value)| (*name, std::mem::replace(value, Value::UNIT))));
        let outer = std::mem::replace(&mut self.frame, frame);
        self.depth += 1;
        let result = self.eval(body);
        self.depth -= 1;
        for (value, (_, last)) in values.iter_mut().zip(std::mem::replace(&mut self.frame, outer).drain(first..)) {
            *value = last;
        }
        match result {
            Err(Stop::Return(value)) => Ok(value),
            Err(Stop::Break | Stop::Continue) => Err(Stop::Undecided),
            other => other,
        }
    }

    /// The body that serves for a method of the trait, if that is what `name` is.
    fn implementation(&self, name: &str, receiver: &Value) -> Option<usize> {
        let head = match receiver {
            Value::Data(id, ..) => Head::Declared(*id),
            Value::Int(width, _) => Head::Int(*width),
            Value::Text(_) => Head::Text,
            _ => return None,
        };
        // An implementation comes after the default.
        self.module.functions.iter().rposition(|function| match function.home {
            Home::Implements(method) => method == name && function.signature.parameters[0].1.head == head,
            Home::Default(method) => method == name,
            _ => false,
        })
    }

    fn choose(&mut self, args: &[Expr]) -> Flow {
        match args {
            [condition, branch, rest @ ..] => match self.holds(condition)? {
                true => self.eval(branch),
                false => self.choose(rest),
            },
            [otherwise] => self.eval(otherwise),
            [] => Ok(Value::UNIT),
        }
    }

    fn first_arm(&mut self, patterns: &[Pattern], args: &[Expr]) -> Flow {
        let subject = self.eval(&args[0])?;
        for (pattern, arm) in patterns.iter().zip(args[1..].chunks(2)) {
            let ways = ways_to_match(pattern, &subject);
            if ways == 0 {
                continue;
            }
            let taken = self.scoped(|machine| {
                bind(pattern, &subject, &mut machine.frame);
                machine.holds(&arm[0])?.then(|| machine.eval(&arm[1])).transpose()
            })?;
            match taken {
                Some(value) => return Ok(value),
                // Whether a guard is tried again for another alternative is left open.
                None if ways > 1 => break,
                None => {}
            }
        }
        Err(Stop::Undecided)
    }

    fn walk(&mut self, pattern: &Pattern, args: &[Expr]) -> Flow {
        let elements: Box<dyn Iterator<Item = Value>> = match self.eval(&args[0])? {
            Value::List(elements) | Value::Set(elements) => Box::new(elements.into_iter()),
            Value::Map(entries) => Box::new(entries.into_iter().map(|(key, value)| Value::Tuple(vec![key, value]))),
            Value::Int(width, from) => {
                let Value::Int(_, to) = self.eval(&args[1])? else { return Err(Stop::Undecided) };
                Box::new((from..to).map(move |n| Value::Int(width, n)))
            }
            _ => return Err(Stop::Undecided),
        };
        for element in elements {
            if !self.round(pattern, &element, &args[args.len() - 1])? {
                break;
            }
        }
        Ok(Value::UNIT)
    }

    /// Runs a loop's body once, and says whether the loop goes on.
    fn round(&mut self, pattern: &Pattern, element: &Value, body: &Expr) -> Flow<bool> {
        self.scoped(|machine| {
            bind(pattern, element, &mut machine.frame);
            match machine.eval(body) {
                Ok(_) | Err(Stop::Continue) => Ok(true),
                Err(Stop::Break) => Ok(false),
                Err(other) => Err(other),
            }
        })
    }

    fn attempt(&mut self, catches: &[(Name, usize)], args: &[Expr]) -> Flow {
        match self.eval(&args[0]) {
            Err(Stop::Throw(ty, error)) => match catches.iter().position(|catch| self.module.errors[catch.1] == ty) {
                Some(position) => self.scoped(|machine| {
                    machine.frame.push((catches[position].0, error));
                    machine.eval(&args[1 + position])
                }),
                None => Err(Stop::Throw(ty, error)),
            },
            other => other,
        }
    }
}

fn step<'a>(container: &'a mut Value, step: &Step) -> Flow<&'a mut Value> {
    match (container, step) {
        (Value::Tuple(fields) | Value::Data(_, _, fields), Step::Field(position)) => Ok(&mut fields[*position]),
        (Value::List(elements), Step::Index(Value::Int(_, index))) => {
            usize::try_from(*index).ok().and_then(|index| elements.get_mut(index)).ok_or(Stop::Fault(Fault::Index))
        }
        (Value::Map(entries), Step::Index(key) | Step::Entry(key, _)) => {
            let position = entries.iter().position(|entry| entry.0 == *key).unwrap_or(entries.len());
            if position == entries.len() {
                let Step::Entry(_, default) = step else { return Err(Stop::Fault(Fault::MissingKey)) };
                entries.push((key.clone(), default.clone()));
            }
            Ok(&mut entries[position].1)
        }
        _ => Err(Stop::Undecided),
    }
}

fn ways_to_match(pattern: &Pattern, value: &Value) -> usize {
    match (pattern, value) {
        (Pattern::Any | Pattern::Bind(_), _) => 1,
        (Pattern::Literal(literal), _) => (Value::of(literal, &Ty::INT) == *value).into(),
        (Pattern::Either(options), _) => options.iter().map(|option| ways_to_match(option, value)).sum(),
        (Pattern::Variant(_, wanted, _), Value::Data(_, variant, _)) if wanted != variant => 0,
        (Pattern::Tuple(parts) | Pattern::Variant(_, _, parts), Value::Tuple(fields) | Value::Data(_, _, fields)) => {
            parts.iter().zip(fields).map(|(part, field)| ways_to_match(part, field)).product()
        }
        _ => 0,
    }
}

/// For a pattern that matches.
fn bind(pattern: &Pattern, value: &Value, frame: &mut Frame) {
    match (pattern, value) {
        (Pattern::Bind(name), _) => frame.push((*name, value.clone())),
        (Pattern::Either(options), _) => {
            let first = options.iter().find(|option| ways_to_match(option, value) > 0);
            bind(first.expect("the pattern matches"), value, frame);
        }
        (Pattern::Tuple(parts) | Pattern::Variant(_, _, parts), Value::Tuple(fields) | Value::Data(_, _, fields)) => {
            parts.iter().zip(fields).for_each(|(part, field)| bind(part, field, frame));
        }
        _ => {}
    }
}
