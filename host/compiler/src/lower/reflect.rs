//! Looking into structs, tuples and sum types at compile time, for the library's structural traits.

use super::Static;
use super::function::{Flow, FunctionLowerer};
use super::layout::Form;
use crate::check::tree::{Expr, Pattern, Walk};
use crate::ir::{Kind, Op, Operand, Operands, Width};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::syntax::ast::{Head, Name};

impl<'a> FunctionLowerer<'_, 'a> {
    /// Lowers the body once for each variant or field.
    pub fn unroll(&mut self, walk: &'a Walk, pattern: &'a Pattern, body: &'a Expr, span: Span) -> Flow {
        let (Walk::Variants(subject) | Walk::VariantOf(subject) | Walk::Fields(subject, _)) = walk else { return None };
        let (words, ty, program) = (self.expr(subject)?, self.concrete(&subject.ty), self.cx.program);
        let round = |lowerer: &mut Self, item: &[u32]| {
            lowerer.bind(pattern, item.iter().copied().map(Operand::u32).collect())?;
            lowerer.expr(body).map(|_| Operands::new())
        };
        match walk {
            Walk::Fields(_, param) => {
                let variant = words[0].constant()? as u32;
                for (field, position) in program.field_types(&ty.args()[0], variant).into_iter().zip(0..) {
                    self.args.resize(self.args.len().max(*param as usize + 1), Ty::unit());
                    self.args[*param as usize] = field;
                    round(self, &[variant, position])?;
                }
            }
            Walk::Variants(_) => {
                for variant in 0..program.variant_count(&ty) {
                    round(self, &[variant])?;
                }
            }
            _ => {
                let (tag, done) = (self.tag(&ty, &words), self.join(span, []));
                self.cases(tag, program.variant_count(&ty), done, |lowerer, variant| round(lowerer, &[variant]))?;
            }
        }
        Some(Operands::new())
    }

    fn fits_three_words(&mut self, ty: &Ty) -> bool {
        self.layout(ty).kinds().enumerate().all(|(at, kind)| at < 3 && (kind.is_ref() || kind == Kind::I32))
    }

    pub fn reflection(&mut self, name: &str, types: &[Ty], args: &[Operands]) -> Flow {
        let (program, ty) = (self.cx.program, &types[0]);
        let data = ty.data_id().map(|id| program.data(id));
        let number = |value: u32| Some(Operands::from([Operand::u32(value)]));
        match name {
            "tag" => return Some(Operands::from([self.tag(ty, &args[0])])),
            "is_struct" => return number(data.is_some_and(|data| data.ast.is_struct).into()),
            "is_sum" => return number(program.is_sum(ty).into()),
            "same_type" => return number((types[0] == types[1]).into()),
            "holds_handles" => return number(program.holds(ty).handle.into()),
            "type_number" => return number(self.cx.type_number(ty)),
            "variant_count" => return number(program.variant_count(ty)),
            "is_boxed" => return number(matches!(self.layout(ty).form, Form::Boxed(_)).into()),
            // Code for every type names these two, and only runs them on one that fits.
            "words" if !self.fits_three_words(ty) => return Some(Operands::from([Operand::NULL; 3])),
            "from_words" if !self.fits_three_words(ty) => return Some(self.blank(ty)),
            "words" => {
                return Some(
                    args[0].iter().chain(&[Operand::NULL; 3]).take(3).map(|word| self.code.address(*word)).collect(),
                );
            }
            "from_words" => {
                let kinds: Vec<Kind> = self.layout(ty).kinds().collect();
                let word = |(kind, &word): (Kind, &Operand)| {
                    if !kind.is_ref() {
                        return word;
                    }
                    // What is loaded is borrowed, and gets a count of its own where it is kept.
                    let slot = Operand::u32(self.cx.address_of(Static::Global("word".into()), 4));
                    self.code.poke(slot, 0, word);
                    self.code.push(Op::Load(Width::Whole, 0), &[Operand::NULL, slot], &[kind])[0]
                };
                return Some(kinds.into_iter().zip(&args[0]).map(word).collect());
            }
            "retype" => return Some(args[0].clone()),
            _ => {}
        }
        let variant = args[0][0].constant()? as u32;
        let written = data.map(|data| &data.ast.variants[variant as usize]);
        let text = |lowerer: &mut Self, named: Option<(&Head, &Name)>| {
            let json_name = named.and_then(|(head, _)| head.argument("json")).filter(|_| name.contains("json"));
            Some(lowerer.text(json_name.or(named.map(|(_, name)| name.text.as_str())).unwrap_or_default()))
        };
        match name {
            "variant_name" | "variant_json_name" => {
                return text(self, written.map(|variant| (&variant.head, &variant.name)));
            }
            "arity" => return number(written.map_or(ty.args().len(), |variant| variant.fields.len()) as u32),
            "new_variant" => {
                let fields: Vec<Operands> =
                    program.field_types(ty, variant).iter().map(|field| self.blank(field)).collect();
                return Some(self.construct(ty, variant, &fields));
            }
            _ => {}
        }
        let position = args[0][1].constant()? as u32;
        let default = data.and_then(|data| data.variants[variant as usize][position as usize].default);
        match name {
            "field_name" | "field_json_name" => text(
                self,
                written.map(|variant| &variant.fields[position as usize]).map(|field| (&field.head, &field.name)),
            ),
            "field" => Some(self.field(ty, &args[1], variant, position)),
            "set_field" => {
                let mut levels = Vec::new();
                self.open_field(ty, args[1].clone(), (variant, position), &mut levels);
                Some(self.close_levels(levels, args[2].clone()))
            }
            "blank_field" => Some(self.blank(&types[1])),
            "has_default" => number(default.is_some().into()),
            "field_default" => Some(self.call_plainly(default?, ty.args(), &[])),
            _ => panic!("there is no intrinsic {name}"),
        }
    }
}
