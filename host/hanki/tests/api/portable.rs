//! What `hanki build` makes, as other hosts see it. Wasmtime's own lifting and lowering is the reference for the
//! compiler's: a component with its manifest hidden is called through its typed exports, like any foreign one.

use hanki::abi::{Field, Integer, Interface, Method, Param, Shape, Signature, Variant};
use hanki::{Module, Origin, Value, json};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wasmtime::component::{Component, Linker};

use crate::{ROOT, build, host, source};

#[test]
fn a_module_with_no_effects_runs_on_bare_wasmtime() {
    #[derive(Debug, PartialEq, wasmtime::component::ComponentType, wasmtime::component::Lift)]
    #[component(record)]
    struct Row {
        word: String,
        count: i64,
    }
    let engine = wasmtime::Engine::default();
    let component = Component::new(&engine, build(format!("{ROOT}/plugins/word_count/ranker.hk").into())).unwrap();
    let mut store = wasmtime::Store::new(&engine, ());
    let instance = Linker::new(&engine).instantiate(&mut store, &component).unwrap();
    let top = instance.get_typed_func::<(&str, i64), (Vec<Row>,)>(&mut store, "top").unwrap();
    for _ in 0..3 {
        assert_eq!(top.call(&mut store, ("b a B", 1)).unwrap().0, [Row { word: "b".into(), count: 2 }]);
    }
}

#[test]
fn every_example_builds_to_a_valid_component() {
    let folders = std::fs::read_dir(format!("{ROOT}/plugins"))
        .unwrap()
        .flatten()
        .filter_map(|folder| folder.path().read_dir().ok());
    let files = folders
        .flatten()
        .flatten()
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "hk"));
    let built: Vec<_> = files.map(|file| build(file.into())).collect();
    assert!(built.len() >= 2);
}

#[test]
fn typed_exports_and_imports_agree_with_the_wire_form() {
    for seed in 0..12 {
        let mut maker = Maker { random: StdRng::seed_from_u64(seed), names: 0 };
        let methods = (0..8).map(|at| Method { signature: maker.signature(at), has_default: false }).collect();
        let interface = Interface { name: "Mirror".into(), methods };
        let module = |declarations: String, body: &dyn Fn(&Signature, String) -> String| {
            let define = |Method { signature, .. }: &Method| {
                let arguments = signature.params.iter().map(|param| &*param.name).collect::<Vec<_>>().join(", ");
                format!("pub {signature}\n  {}\nend\n", body(signature, arguments))
            };
            declarations + &interface.methods.iter().map(define).collect::<String>()
        };
        let mirror = module(interface.to_hanki("trait"), &|_, arguments| format!("({arguments})"));
        let user = module(interface.to_hanki("extern"), &|signature, arguments| {
            format!("Mirror.{}({arguments})", signature.name)
        });
        let provider: Module = host().load(source(&mirror)).unwrap();
        let ways = [("mirror", &mirror), ("user", &user)].map(|(name, text)| {
            let checked =
                hanki::check(&host(), source(text), &[], Default::default()).unwrap_or_else(|error| panic!("{error}"));
            let options = hanki::compiler::BuildOptions { check_leaks: true, ..Default::default() };
            let built = checked.build(&options).unwrap_or_else(|error| panic!("{error}\n{text}")).component;
            let load = |way, bytes| {
                (
                    format!("{name}, {way}"),
                    host().plugin::<Module>().share(&provider).load(Origin::bytes(name, bytes)).unwrap(),
                )
            };
            [load("typed", without_manifest(&built)), load("wire", built)]
        });
        for Method { signature, .. } in interface.methods.iter().flat_map(|method| [method; 10]) {
            let arguments: Vec<Value> = signature.params.iter().map(|param| maker.value(&param.shape)).collect();
            let expected = if let [only] = &arguments[..] { only.clone() } else { json!(arguments) };
            for (way, module) in ways.iter().flatten() {
                let answer = match module.call_json(&signature.name, &arguments) {
                    // WIT cannot tell a `Result` from a throw.
                    Err(hanki::JsonCallError::Thrown(error)) => Ok(json!({ "Err": error })),
                    Ok(value) if way.ends_with("typed") && matches!(signature.result, Shape::Result(..)) => {
                        Ok(json!({ "Ok": value }))
                    }
                    other => other,
                };
                assert_eq!(answer.as_ref(), Ok(&expected), "seed {seed}, {way}: {signature}\n{mirror}");
            }
        }
    }
}

fn without_manifest(component: &[u8]) -> Vec<u8> {
    let mut bytes = component.to_vec();
    let at = bytes.windows(13).rposition(|window| window == b"hanki.meta.v1").unwrap();
    bytes[at] = b'x';
    bytes
}

/// Makes only shapes whose JSON is the same in Hanki and in WIT.
struct Maker {
    random: StdRng,
    names: usize,
}

impl Maker {
    /// A function that gives back its arguments. The later ones have more than 16 flat parameters.
    fn signature(&mut self, at: usize) -> Signature {
        let count = [1, 1, 1, 2, 3, 5, 8, 18][at];
        let shapes: Vec<Shape> = (0..count).map(|_| self.shape(if count > 5 { 1 } else { 3 })).collect();
        let params = shapes
            .iter()
            .enumerate()
            .map(|(at, shape)| Param { name: format!("p{at}"), shape: shape.clone() })
            .collect();
        let result = if let [only] = &shapes[..] { only.clone() } else { Shape::Tuple(shapes) };
        Signature { name: format!("f{at}"), params, result, throws: None, effects: Default::default() }
    }

    fn shape(&mut self, depth: u32) -> Shape {
        let scalars = [Shape::Bool, Shape::F32, Shape::F64, Shape::String, Shape::Bytes];
        let scalars: Vec<Shape> = Integer::ALL.map(Shape::Integer).into_iter().chain(scalars).collect();
        if depth == 0 || self.random.random_ratio(1, 5) {
            return scalars[self.random.random_range(0..scalars.len())].clone();
        }
        self.names += 1;
        let (name, kind) = (format!("Made{}", self.names), self.random.random_range(0..9));
        let count = self.random.random_range(2..5);
        let mut inner = |may_be_unit| {
            if may_be_unit && self.random.random_ratio(1, 6) { Shape::Unit } else { self.shape(depth - 1) }
        };
        match kind {
            0 => match inner(true) {
                Shape::Integer(Integer::U8) => Shape::Bytes,
                element => Shape::List(element.into()),
            },
            1 => match inner(false) {
                nested @ Shape::Option(_) => nested,
                value => Shape::Option(value.into()),
            },
            2 => Shape::Result(inner(true).into(), inner(true).into()),
            3 => Shape::Tuple((0..count).map(|_| inner(true)).collect()),
            4 => Shape::Map(Shape::Integer(Integer::I16).into(), inner(false).into()),
            5 => Shape::Set(Shape::String.into()),
            6 => {
                let field = |at| Field {
                    name: format!("field_{at}"),
                    shape: inner(true),
                    json_name: None,
                    default_entry: None,
                };
                Shape::Struct { name, fields: (0..count).map(field).collect() }
            }
            _ => {
                let sizes = if self.names.is_multiple_of(5) { [0; 4] } else { [1, 0, 2, 1] };
                let mut variant = |at: usize| Variant {
                    name: format!("{name}Case{at}"),
                    payload: (0..sizes[at]).map(|_| self.shape(depth - 1)).collect(),
                    json_name: None,
                };
                Shape::Sum { variants: (0..count).map(&mut variant).collect(), name }
            }
        }
    }

    fn value(&mut self, shape: &Shape) -> Value {
        let count = self.random.random_range(0..4usize);
        match shape {
            Shape::Unit => json!(null),
            Shape::Bool => json!(count < 2),
            Shape::Integer(integer) => {
                let any = self.random.random_range(integer.lowest()..=integer.highest());
                [integer.lowest(), integer.highest(), any, any][count].to_string().parse().unwrap()
            }
            Shape::F32 => json!(self.random.random::<f32>() - 0.5),
            Shape::F64 => json!(self.random.random::<f64>() * -1e9),
            Shape::String => json!("é😀 text".repeat(count * count)),
            Shape::Bytes => json!("/wAB".repeat(count * count)),
            Shape::List(element) => (0..count).map(|_| self.value(element)).collect(),
            Shape::Set(_) => (0..count).map(|at| json!("k".repeat(at))).collect(),
            Shape::Map(_, value) => (0..count).map(|at| json!([5 - 3 * at as i64, self.value(value)])).collect(),
            Shape::Option(inner) if count > 0 => self.value(inner),
            Shape::Option(_) => json!(null),
            Shape::Result(ok, _) if count < 2 => json!({ "Ok": self.value(ok) }),
            Shape::Result(_, error) => json!({ "Err": self.value(error) }),
            Shape::Tuple(parts) => parts.iter().map(|part| self.value(part)).collect(),
            Shape::Struct { fields, .. } => {
                fields.iter().map(|field| (field.name.clone(), self.value(&field.shape))).collect()
            }
            Shape::Sum { variants, .. } => match &variants[count % variants.len()] {
                Variant { name, payload, .. } if payload.is_empty() => json!(name),
                Variant { name, payload, .. } if payload.len() == 1 => json!({ name: self.value(&payload[0]) }),
                Variant { name, payload, .. } => json!({ name: self.value(&Shape::Tuple(payload.clone())) }),
            },
        }
    }
}
