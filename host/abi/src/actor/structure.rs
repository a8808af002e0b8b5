//! Which parts of some layouts have the same structure. Parts may refer to each other in cycles, so this is the
//! minimisation of an automaton: Hopcroft's algorithm, in O(n log n) and with no recursion.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};

use super::{Layout, Part};
use crate::{Effects, Integer, Interface, Shape};

impl Layout {
    /// Whether the bytes of a value of one, in a snapshot or a message, are those of the same value of the other.
    /// Names of fields and variants count, and their order; names of types do not. Both must pass [`Layout::check`].
    pub fn same_structure(&self, other: &Layout) -> bool {
        self == other || matches!(&classes(&[self, other])[..], [ours, theirs] if ours.first() == theirs.first())
    }
}

/// A number for each part of each layout. Two parts have the same structure when their numbers are equal.
pub fn classes(layouts: &[&Layout]) -> Vec<Vec<usize>> {
    let (mut partition, mut labels) = (Partition::default(), HashMap::new());
    // For each part, who holds it and at which position.
    let mut holders = vec![Vec::new(); layouts.iter().map(|layout| layout.parts.len()).sum()];
    for layout in layouts {
        let first = partition.places.len();
        for (holder, part) in (first..).zip(&layout.parts) {
            let class = *labels.entry(Label::of(part)).or_insert_with(|| partition.new_class());
            partition.places.push((class, partition.members[class].len()));
            partition.members[class].push(holder);
            for (position, held) in part.inner().into_iter().enumerate() {
                holders[first + held as usize].push((holder, position));
            }
        }
    }
    let mut pending = Vec::from_iter(0..partition.members.len());
    while let Some(splitter) = pending.pop() {
        let mut edges = Vec::from_iter(partition.members[splitter].iter().flat_map(|&part| &holders[part]).copied());
        edges.sort_unstable();
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        for edges in edges.chunk_by(|a, b| a.0 == b.0) {
            let (holder, positions) = (edges[0].0, Vec::from_iter(edges.iter().map(|edge| edge.1)));
            alike.entry(positions).or_default().push(holder);
        }
        for mut group in alike.into_values() {
            group.sort_by_key(|&part| partition.places[part].0);
            let by_class = Vec::from_iter(group.chunk_by(|&a, &b| partition.places[a].0 == partition.places[b].0));
            pending.extend(by_class.into_iter().filter_map(|parts| partition.split(parts)));
        }
    }
    let mut found = partition.places.iter().map(|(class, _)| *class);
    layouts.iter().map(|layout| found.by_ref().take(layout.parts.len()).collect()).collect()
}

#[derive(Default)]
struct Partition {
    members: Vec<Vec<usize>>,
    /// Each part's class, and its position among the members.
    places: Vec<(usize, usize)>,
}

impl Partition {
    fn new_class(&mut self) -> usize {
        self.members.push(Vec::new());
        self.members.len() - 1
    }

    /// Parts some members of one class from the rest, if there is a rest. The smaller half is the new class.
    fn split(&mut self, parts: &[usize]) -> Option<usize> {
        let class = self.places[parts[0]].0;
        let rest = self.members[class].len().checked_sub(parts.len()).filter(|&rest| rest > 0)?;
        // Gathers them at the end.
        for (&part, to) in parts.iter().zip((rest..rest + parts.len()).rev()) {
            let (from, other) = (self.places[part].1, self.members[class][to]);
            self.members[class].swap(from, to);
            (self.places[other].1, self.places[part].1) = (from, to);
        }
        let new = self.new_class();
        self.members[new] = self.members[class].split_off(rest);
        if rest < parts.len() {
            self.members.swap(class, new);
            self.renumber(class);
        }
        self.renumber(new);
        Some(new)
    }

    fn renumber(&mut self, class: usize) {
        for (position, &part) in self.members[class].iter().enumerate() {
            self.places[part] = (class, position);
        }
    }
}

/// All that counts of a part, but for the parts that it holds.
#[derive(PartialEq, Eq, Hash)]
enum Label<'a> {
    Kind(Discriminant<Part>),
    Integer(Integer),
    Tuple(usize),
    Struct(Vec<&'a str>),
    Sum(Vec<(&'a str, usize)>),
    ActorRef(&'a str),
    /// Each method's name, whether it has a default, its effects, its parameters and its reply.
    Module(Vec<(&'a str, bool, Effects, Vec<Shape>, Shape)>),
}

impl<'a> Label<'a> {
    fn of(part: &'a Part) -> Label<'a> {
        match part {
            Part::Integer(integer) => Label::Integer(*integer),
            Part::Tuple(parts) => Label::Tuple(parts.len()),
            Part::Struct { fields, .. } if fields.is_empty() => Label::Tuple(0),
            Part::Struct { fields, .. } => Label::Struct(fields.iter().map(|(name, _)| &**name).collect()),
            Part::Sum { variants, .. } => Label::Sum(variants.iter().map(|(name, of)| (&**name, of.len())).collect()),
            Part::ActorRef(name) => Label::ActorRef(name),
            Part::Module(Interface { methods, .. }) => Label::Module(Vec::from_iter(methods.iter().map(|method| {
                let signature = &method.signature;
                let params = signature.params.iter().map(|param| nameless(param.shape.clone())).collect();
                (&*signature.name, method.has_default, signature.effects, params, nameless(signature.reply()))
            }))),
            _ => Label::Kind(discriminant(part)),
        }
    }
}

fn nameless(mut shape: Shape) -> Shape {
    fn strip(shape: &mut Shape) {
        match shape {
            Shape::List(inner) | Shape::Set(inner) | Shape::Option(inner) => strip(inner),
            Shape::Map(first, second) | Shape::Result(first, second) => {
                strip(first);
                strip(second);
            }
            Shape::Tuple(parts) => parts.iter_mut().for_each(strip),
            Shape::Struct { name, fields } => {
                name.clear();
                for field in fields {
                    (field.json_name, field.default_entry) = (None, None);
                    strip(&mut field.shape);
                }
            }
            Shape::Sum { name, variants } => {
                name.clear();
                for variant in variants {
                    variant.json_name = None;
                    variant.payload.iter_mut().for_each(strip);
                }
            }
            _ => {}
        }
    }
    strip(&mut shape);
    shape
}
