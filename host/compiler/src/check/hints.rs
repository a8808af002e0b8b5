//! The wording of errors about names and types, and how to mend them.

use super::Checker;
use super::path::Wanted;
use super::tree::{Expr, ExprKind, Operator};
use crate::diagnostic::{Code, Problem};
use crate::resolve::names::suggest;
use crate::resolve::program::{Function, Role};
use crate::resolve::types::{Head, Ty};
use crate::resolve::written::foreign_type;
use crate::source::Span;
use crate::syntax::ast::Name;

fn foreign_name(name: &str) -> Option<&'static str> {
    Some(match name {
        "null" | "nil" | "undefined" | "NULL" | "none" => "a missing value is `None`, of the type `Option<T>`",
        "True" => "write `true`",
        "False" => "write `false`",
        "print" | "println" | "println!" | "print!" | "puts" | "printf" | "console" => "write `io.println!(\"text\")`",
        "len" | "length" => "it is a method: `x.len()`",
        "str" | "String" => "write `x.to_string()` or `\"#{x}\"`; the type is `string`",
        "format" | "format!" | "sprintf" => "any string can hold values: \"total #{n}\"",
        "range" => "write `for i in 0..n`, or `List.range(0, n)`",
        "min" | "max" | "abs" | "sum" | "sorted" | "reversed" | "enumerate" | "zip" | "round" | "sqrt" | "pow"
        | "math" | "Math" => "these are methods: `a.max(b)`, `x.sqrt()`, `xs.sum()`",
        "panic!" | "unreachable!" => "write `panic(\"why\")`",
        "assert!" | "assert_eq!" => "leave out the `!`: it marks an action, and this is pure",
        "this" => "write `self`",
        "self" => "only a method that declares `self` as its first parameter has it",
        "pass" => "a block may be empty",
        "loop" => "write `while true … end`",
        "next" => "to go on to the next round of a loop, write `continue`",
        "input" | "gets" => "write `io.read_line!()`",
        "open" | "File" => "write `fs.read!(path)` or `fs.write!(path, text)`",
        _ => return None,
    })
}

/// Our names for what other languages call a method.
fn foreign_methods(name: &str) -> &'static [&'static str] {
    match name {
        "length" | "size" => &["len"],
        "append" | "add" | "push_back" => &["push", "insert"],
        "includes" | "include" | "has" | "contains_key" | "has_key" | "key" => &["contains"],
        "upper" | "upcase" | "to_uppercase" | "toUpperCase" => &["to_upper"],
        "lower" | "downcase" | "to_lowercase" | "toLowerCase" => &["to_lower"],
        "strip" => &["trim"],
        "items" | "pairs" => &["entries"],
        "select" => &["filter"],
        "reduce" | "inject" => &["fold"],
        "split_whitespace" => &["words"],
        "splitlines" => &["lines"],
        "substring" | "substr" => &["slice"],
        "parse" | "to_i" => &["parse_int"],
        "to_s" | "str" | "toString" | "to_owned" => &["to_string"],
        "to_f" => &["to_float", "parse_float"],
        "empty" => &["is_empty"],
        "as_bytes" | "bytes" | "encode" => &["to_bytes"],
        "delete" => &["remove"],
        "skip" => &["drop"],
        "sort_by" => &["sort_by_key"],
        "powi" | "powf" => &["pow"],
        _ => &[],
    }
}

impl Checker<'_> {
    pub fn unknown_name(&mut self, name: &Name, wanted: Wanted) -> Problem {
        let problem = Problem::new(Code::UnknownName, name.span, format!("nothing is named `{}` here", name.text));
        if self.is_swamped() {
            return problem;
        }
        let (program, module, text) = (self.program, self.function.module, name.text.as_str());
        let expected = if let Wanted::Value(ty) = wanted { self.types.shallow(ty).data_id() } else { None };
        let variants = expected
            .filter(|id| !program.data(*id).ast.is_struct)
            .into_iter()
            .flat_map(|id| program.data(id).positions.keys());
        let variants = variants.chain(program.module(module).scope.variants.keys()).map(|name| name.as_str());
        let locals = self.in_scope.iter().rev().map(|local| self.local(*local).name.as_str());
        let nearest =
            || suggest(text, locals.chain(variants).chain(program.names_in_scope(module).map(|(name, _)| name)));
        let is_action = program.item(module, &format!("{text}!")).is_some();
        let member = self.function.self_ty.as_ref().filter(|ty| {
            self.function.takes_self()
                && (self.field_position(ty, name).is_some()
                    || program.methods(ty, &name.text).iter().any(|m| self.can_see(m.function)))
        });
        let actor = self.function.role.actor().map(|id| program.data(id));
        let is_state = actor.is_some_and(|actor| actor.positions.contains_key(text));
        let is_handler =
            actor.and_then(|data| data.actor.as_ref()).is_some_and(|actor| actor.by_name.contains_key(text));
        let is_key = program.file(name.span.file).source.text[name.span.end as usize..].starts_with(':');
        let has_ended = self.locals.iter().rev().take(1_000).any(|local| local.name == text);
        let help = match foreign_name(text) {
            _ if is_action => Some(format!("write `{text}!`: the name of an action ends in `!`")),
            _ if is_key => Some(format!("a key is a value: for text, write `\"{text}\"`")),
            _ if is_state => Some(format!("write `state.{text}`")),
            _ if is_handler => {
                Some(format!("it is a handler: write `send self.{text}(…)`, or move its work to a helper"))
            }
            _ if member.is_some() => Some(format!("write `self.{text}`")),
            _ if has_ended => Some(format!(
                "a binding ends with its block: put `var {text} = …` before the block, or use the block's value"
            )),
            Some(help) => Some(help.into()),
            None => foreign_type(text)
                .filter(|_| name.is_capital())
                .map(|ours| format!("the type is `{ours}`"))
                .or_else(|| program.in_used_module(module, text))
                .or_else(nearest),
        };
        let help = help.or_else(|| {
            (matches!(wanted, Wanted::Prefix) && !name.is_capital())
                .then(|| format!("if it is the file {text}.hk, add `use {text}`"))
        });
        problem.help_if(help)
    }

    /// None if an earlier error is the cause. `on_type` is for `Type.name`, against `value.name`.
    pub fn no_member(&mut self, ty: &Ty, name: &Name, on_type: bool) -> Option<Problem> {
        let (program, text, ty) = (self.program, name.text.as_str(), self.types.for_show(ty));
        let data = ty.data_id().map(|id| program.data(id));
        let is_unsure = |data: &crate::resolve::program::Data| {
            data.ast.damaged || program.module(data.module).ast.may_have_lost(text)
        };
        if ty.has_error() || data.is_some_and(is_unsure) || ty.is(program.known.module) && ty.has_vars() {
            return None;
        }
        let shown =
            if on_type { data.map_or_else(|| self.show(&ty), |data| data.name().into()) } else { self.show(&ty) };
        if self.is_swamped() {
            return Some(Problem::new(Code::UnknownMember, name.span, format!("`{shown}` has no `{text}`")));
        }
        let methods = program
            .all_methods(&ty)
            .filter(|method| self.can_see(method.function) && (ty.has_vars() || self.applies(method, &ty)));
        let mut names: Vec<&str> =
            methods.map(|method| program.function(method.function).name()).chain(["to_string"]).collect();
        names.extend(
            data.filter(|data| !data.is_opaque() && data.ast.is_struct != on_type)
                .into_iter()
                .flat_map(|data| data.positions.keys().map(|name| name.as_str())),
        );
        if let (true, Some(Head::Interface(id))) = (ty.is(program.known.module), ty.args().first().and_then(Ty::head)) {
            names.extend(program.trait_def(id).by_name.keys().map(|name| name.as_str()));
        }
        if let Some(method) = self.find_method(&ty, name).map(|method| program.function(method)) {
            let (what, help) = match method.takes_self() {
                true => ("is a method", format!("call it: `{text}()`")),
                false => (
                    "takes no `self`",
                    format!("call it on the type: `{}.{text}(…)`", data.map_or(shown.as_str(), |data| data.name())),
                ),
            };
            return Some(Problem::new(Code::UnknownMember, name.span, format!("`{text}` {what}")).help(help));
        }
        let ours = foreign_methods(text)
            .iter()
            .find(|ours| names.contains(ours))
            .map(|ours| format!("did you mean `{ours}`?"));
        let inside = [program.known.option, program.known.result].iter().any(|id| ty.is(*id)) && !on_type;
        let needless = match text {
            "iter" | "into_iter" | "collect" | "clone" | "cloned" | "copied" | "copy" | "dup" => {
                Some(format!("leave out `.{text}()`: values copy by themselves, and `map` and `filter` give lists"))
            }
            "each" | "for_each" | "forEach" | "times" => Some("write a `for` loop".into()),
            _ => None,
        };
        let help = needless
            .or(ours)
            .or_else(|| suggest(text, names).filter(|_| !(on_type && name.is_capital() && data.is_none())))
            .or_else(|| {
                Some(match text {
                    "push" | "push_str" | "append" if ty.is(program.known.string) => "write `text += more`".into(),
                    "insert" | "put" | "set" if ty.is(program.known.map) => "write `map[key] = value`".into(),
                    "join" if ty.is(program.known.string) => "it is a method of the list: `parts.join(\", \")`".into(),
                    _ if on_type => return self.how_to_make(&ty),
                    _ if inside => "take the value out first, with `or`, `match` or `unwrap()`".into(),
                    _ if matches!(ty, Ty::Param(_)) => format!("give `{shown}` a bound: a trait that has this method"),
                    _ if ty.head() == Some(Head::Tuple) && ty.args().len() > 1 => {
                        format!("its parts are `.0` to `.{}`", ty.args().len() - 1)
                    }
                    _ if data.is_some_and(|data| !data.ast.is_struct) => "take a sum type apart with `match`".into(),
                    _ if matches!(ty, Ty::Int(_)) && self.find_method(&Ty::F64, name).is_some() => {
                        format!("write `x.to_float().{text}(…)`")
                    }
                    _ => return None,
                })
            });
        let what = if on_type { "variant or function" } else { "field or method" };
        Some(Problem::new(Code::UnknownMember, name.span, format!("`{shown}` has no {what} `{text}`")).help_if(help))
    }

    pub fn how_to_make(&mut self, ty: &Ty) -> Option<String> {
        let known = &self.program.known;
        let Some(data) = ty.data_id().map(|id| self.program.data(id)) else {
            let name = self.show(ty);
            return (*ty != Ty::Bool).then(|| {
                format!("convert a number with `x.to_{name}()`, and read text with `parse_int()` or `parse_float()`")
            });
        };
        Some(match data.ast.variants.first()? {
            _ if data.actor.is_some() => format!("start an actor with `spawn {}(…)`", data.name()),
            _ if ty.is(known.list) => "write `[]` or `[1, 2]`".into(),
            _ if ty.is(known.map) => "write `{}` or `{\"a\": 1}`".into(),
            _ if ty.is(known.string) => "write `x.to_string()`, or `\"\"` for an empty one".into(),
            _ if data.is_opaque() => {
                return self
                    .find_method(ty, &Name { text: "new".into(), ..Name::default() })
                    .map(|_| format!("write `{}.new(…)`", data.name()));
            }
            first if data.ast.is_struct => {
                let fields: Vec<String> =
                    first.fields.iter().take(6).map(|field| format!("{}: …", field.name.text)).collect();
                format!("write `{}({})`", data.name(), fields.join(", "))
            }
            first => format!("name a variant, such as `{}.{}`", data.name(), first.name.text),
        })
    }

    pub fn signature_hint(&self, function: &Function) -> String {
        let params = function.written_params().iter().filter(|param| param.name.text != "self").map(|param| {
            format!(
                "{}{}: {}",
                if param.is_var { "var " } else { "" },
                param.name.text,
                self.program.show(&param.ty, &function.generics)
            )
        });
        format!("it is `{}({})`", function.name(), params.collect::<Vec<_>>().join(", "))
    }

    pub fn mismatch(&mut self, value: &Expr, expected: &Ty) -> Expr {
        let (found, expected) = (self.types.for_show(&value.ty), self.types.for_show(expected));
        let (found_text, expected_text) = (self.show(&found), self.show(&expected));
        let help = if matches!(expected, Ty::Var(_)) {
            Some("a type cannot hold itself; for that, declare a recursive `type`".into())
        } else if found_text == expected_text {
            Some("these are different types of the same name".into())
        } else {
            self.conversion(value, &found, &expected)
        };
        self.fail(
            Problem::new(Code::Mismatch, value.span, format!("expected `{expected_text}`, found `{found_text}`"))
                .help_if(help),
        )
    }

    pub fn mixed_operands(&mut self, operator: Operator, left: &Expr, right: &Expr, span: Span) -> Expr {
        let (a, b) = (self.types.for_show(&left.ty), self.types.for_show(&right.ty));
        let string = self.program.known.string();
        let help = match operator {
            Operator::Multiply if a == string => Some("write `text.repeat(n)`".into()),
            Operator::Remainder if a == string => Some("any string can hold values: \"total #{n}\"".into()),
            _ if matches!(a, Ty::Int(_)) && b.is_float() || b == string && !operator.compares() => {
                self.conversion(left, &a, &b)
            }
            _ => self.conversion(right, &b, &a),
        };
        let message = format!(
            "`{}` needs the same type on both sides, not `{}` and `{}`",
            operator.text(),
            self.show(&a),
            self.show(&b)
        );
        self.fail(Problem::new(Code::Mismatch, span, message).help_if(help))
    }

    /// How to make a value into the type expected.
    fn conversion(&mut self, value: &Expr, found: &Ty, expected: &Ty) -> Option<String> {
        let (known, text) = (&self.program.known, self.source(value.span));
        let is_simple = text.len() < 30 && !text.contains([' ', '\n', '-']);
        let it = if is_simple { text } else { "(…)" };
        let holds = |outer: &Ty, inner: &Ty| outer.is(known.option) && (outer.args()[0] == *inner || outer.has_vars());
        let is_number = |ty: &Ty| matches!(ty, Ty::Int(_)) || ty.is_float();
        Some(match &value.kind {
            ExprKind::Integer(number) if expected.is_float() => {
                format!("write `{number}.0`: an integer literal is never a float")
            }
            ExprKind::Text(letter) if *expected == Ty::U8 && letter.len() == 1 => {
                format!("a byte is written `b'{}'`", letter.escape_default())
            }
            ExprKind::Map(_) if expected.is(known.set) => "write `Set.new()` or `Set.from([…])`".into(),
            ExprKind::Bind(..) | ExprKind::Assign(..) | ExprKind::While(..) | ExprKind::For(..) => {
                "a statement is `()`: end the block with its value".into()
            }
            ExprKind::Call(id, ..)
                if found.is_unit() && self.program.function(*id).params.first().is_some_and(|param| param.is_var) =>
            {
                format!("`{}` changes its value in place, and gives nothing", self.program.function(*id).name())
            }
            _ if is_number(found) && is_number(expected) => {
                format!("nothing converts by itself: write `{it}.to_{}()`", self.show(expected))
            }
            _ if holds(found, expected) => format!("it may be missing: write `{it} or default`, or `match` on it"),
            _ if holds(expected, found) => format!("write `Some({})`", if is_simple { text } else { "…" }),
            _ if expected.is(known.result) && expected.args()[0] == *found => "wrap it in `Ok(…)`".into(),
            _ if found.as_function().is_some_and(|function| function.result == expected) => {
                format!("call it: `{it}(…)`")
            }
            _ if found.is(known.string) && expected.is(known.bytes) => format!("write `{it}.to_bytes()`"),
            _ if found.is(known.bytes) && expected.is(known.string) => format!("write `string.from_utf8({it})`"),
            _ if found.is(known.string) && is_number(expected) => {
                format!("read it with `{it}.parse_{}()`", if expected.is_float() { "float" } else { "int" })
            }
            _ if expected.is(known.string) && !found.is_unit() => {
                format!("write `{it}.to_string()`, or put it in a string with `#{{…}}`")
            }
            _ if *expected == Ty::Bool => {
                "no value counts as true or false: compare it, or use `is_empty()` or `is_some()`".into()
            }
            _ if expected.is_unit()
                && self.function.role != Role::Test
                && self.function.result.is_unit()
                && self.frames.len() == 1 =>
            {
                format!("to give this back, add `-> {}` to `{}`", self.show(found), self.function.name())
            }
            _ => return None,
        })
    }
}
