//! A manifest that passes its check is safe in the hands of all that reads one.
#![no_main]

use std::sync::Arc;

use hanki::abi::wire::Reader;
use hanki::abi::{Description, Manifest, actor, json, wit};
use hanki::compiler::hack::{Directory, revise};
use hanki::compiler::{NoSources, Purpose, Required, Source, SourceError, Sources, check};

const EMPTY_COMPONENT: &[u8] = b"\0asm\r\0\x01\0";

struct Requires(Arc<Manifest>);

impl Sources for Requires {
    fn read(&self, user: &str, relative: &str) -> Result<Source, SourceError> {
        NoSources.read(user, relative)
    }

    fn require(&self, _: &str, _: &str) -> Result<Required, SourceError> {
        Ok(Required { identity: 0, manifest: self.0.clone() })
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(manifest) = Manifest::from_bytes(data) else { return };
    let _ = Description::of(EMPTY_COMPONENT, Some(&manifest)).map(|description| description.to_string());
    let mut world = wit::World::new("fuzzed");
    for signature in manifest.exports.iter().map(|export| &export.signature) {
        let _ = manifest.exports[0].signature.served_by(signature);
        let _ = json::to_text(&mut Reader::new(data, 1 << 20), &signature.reply());
        world.export(signature);
    }
    let _ = world.check().map(|()| world.text());
    manifest.externs.iter().for_each(|interface| drop(interface.to_hanki("extern")));
    for (old, new) in manifest.actors.iter().zip(manifest.actors.iter().rev()) {
        let _ = actor::plan(&old.state, new).map_err(|why| why.to_string());
    }
    if let Some(picture) = &manifest.hackable {
        let _ = (Directory::of(picture).map(|directory| directory.names()), revise(picture, &NoSources));
    }
    let uses = manifest.exports.iter().map(|export| {
        let arguments = vec!["panic(\"\")"; export.signature.params.len()].join(", ");
        format!("io.print!(\"#{{m.{}({arguments})}}\")\n", export.signature.name)
    });
    let uses: String =
        manifest.constants.iter().map(|it| format!("io.print!(\"#{{m.{}}}\")\n", it.name)).chain(uses).collect();
    let text = format!("test \"all\"\nm = require!(\"m.wasm\")\n{uses}end");
    let checked = check(Source::new("user.hk", text), &Requires(manifest.members().into()), Purpose::Tests);
    let _ = checked.and_then(|checked| checked.build(&Default::default())).map_err(|errors| errors.to_string());
});
