//! What a program offers and needs, as its declarations show.

use foldhash::HashMap;
use hanki_abi::{ABI_VERSION, Export, Manifest, TARGET, Unexported, wit};

use crate::resolve::program::{FunctionId, Program, Role, TraitId, TraitKind};

pub(crate) struct Outline {
    /// With no typed exports and no entries.
    pub manifest: Manifest,
    /// The function of each of its exports.
    pub functions: Vec<FunctionId>,
    pub main: Option<FunctionId>,
}

impl Outline {
    pub fn of(program: &Program) -> Outline {
        let externs =
            program.traits.own_ids().map(TraitId).filter(|id| program.trait_def(*id).kind == TraitKind::Extern);
        let mut manifest = Manifest {
            abi: ABI_VERSION,
            target: TARGET.into(),
            exports: Vec::new(),
            unexported: Vec::new(),
            externs: externs.filter_map(|id| program.interface(id).ok()).collect(),
            main: None,
            tests: Vec::new(),
        };
        let (mut functions, mut main, mut wit_names) = (Vec::new(), None, HashMap::default());
        for id in program.functions.own_ids().map(FunctionId) {
            let def = program.function(id);
            if def.module != program.entry || def.role != Role::Free {
                continue;
            }
            if def.name() == "main!" {
                main = Some(id);
            }
            if !def.ast.head.public {
                continue;
            }
            let signature =
                program.signature(id, &mut |_, _| None).map_err(Option::unwrap_or_default).and_then(|signature| {
                    wit::World::new("one").export(&signature).check().map_err(|error| error.to_string())?;
                    match *wit_names.entry(wit::name(def.name())).or_insert(def.name()) {
                        first if first == def.name() => Ok(signature),
                        first => Err(format!("it has the same name in WIT as `{first}`")),
                    }
                });
            match signature {
                Ok(signature) => {
                    manifest.exports.push(Export { signature, typed: None, entry: None });
                    functions.push(id);
                }
                Err(reason) => manifest.unexported.push(Unexported { name: def.name().into(), reason }),
            }
        }
        Outline { manifest, functions, main }
    }
}
