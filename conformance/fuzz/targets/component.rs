//! Any component is refused, or described, loaded and called within its limits.
#![no_main]

use arbitrary::{Arbitrary, Unstructured};
use hanki::{Module, Origin, json};
use hanki_fuzz::{HOST, plugin};
use wasm_encoder::{ComponentBuilder, ComponentExportKind, ComponentValType, ExportKind};
use wasmparser::{ExternalKind, Validator};

/// `wasm-smith`'s own components seldom run anything, so this one starts a generated module and exports its functions.
fn around_a_module(data: &mut Unstructured) -> arbitrary::Result<Vec<u8>> {
    let config =
        wasm_smith::Config { max_imports: 0, min_funcs: 1, export_everything: true, ..Arbitrary::arbitrary(data)? };
    let config = wasm_smith::Config { max_funcs: config.max_funcs.max(1), ..config };
    let config = wasm_smith::Config { gc_enabled: false, exceptions_enabled: false, threads_enabled: false, ..config };
    let module = wasm_smith::Module::new(config, data)?.to_bytes();
    let mut component = ComponentBuilder::default();
    let index = component.core_module_raw(None, &module);
    let instance = component.core_instantiate(None, index, []);
    let types = Validator::new().validate_all(&module).or(Err(arbitrary::Error::IncorrectFormat))?;
    let exports = wasmparser::Parser::new(0).parse_all(&module).filter_map(|payload| match payload {
        Ok(wasmparser::Payload::ExportSection(exports)) => Some(exports),
        _ => None,
    });
    for (number, export) in exports.flatten().flatten().filter(|export| export.kind == ExternalKind::Func).enumerate() {
        let ty = types[types.as_ref().core_function_at(export.index)].unwrap_func();
        if ty.params().is_empty() && ty.results().is_empty() {
            let core = component.core_alias_export(None, instance, export.name, ExportKind::Func);
            let (ty, mut encoder) = component.type_function(None);
            encoder.params::<_, ComponentValType>([]).result(None);
            let lifted = component.lift_func(None, core, ty, []);
            component.export(&*format!("f{number}"), ComponentExportKind::Func, lifted, None);
        }
    }
    Ok(component.finish())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let generated = match data {
        [0, b'a', b's', b'm', ..] => Ok(data.into()),
        [kind, rest @ ..] if kind % 4 == 0 => {
            wasm_smith::Component::arbitrary(&mut Unstructured::new(rest)).map(|it| it.to_bytes())
        }
        _ => around_a_module(&mut Unstructured::new(data)),
    };
    let Ok(origin) = generated.map(|bytes: Vec<u8>| Origin::bytes("fuzzed.wasm", bytes)) else { return };
    let _ = hanki::describe(&HOST, origin.clone(), &[]).map(|description| description.to_string());
    let Ok::<Module, _>(module) = plugin().load(origin) else { return };
    for method in module.signatures().iter().flat_map(|interface| &interface.methods).take(4) {
        let _ = module.call_json(&method.signature.name, &vec![json!(1); method.signature.params.len()]);
    }
});
