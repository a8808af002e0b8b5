//! The standard library's public items, for generating its reference and running its doctests.

use crate::resolve::program::Program;
use crate::source::Span;
use crate::syntax::{ast, doctest};

#[derive(Clone, Debug)]
pub struct ReferenceModule {
    /// Such as `core/list.hk`.
    pub path: String,
    pub docs: String,
    pub items: Vec<ReferenceItem>,
}

#[derive(Clone, Debug)]
pub struct ReferenceItem {
    pub name: String,
    /// For a method, what its `impl` is for, such as `List<T>`, followed by any bounds: `T where T: Integer`.
    pub owner: Option<String>,
    /// The declaration as a user would write it, without bodies.
    pub signature: String,
    /// Without the `##`. Its doctests are in it too.
    pub docs: String,
    pub doctests: Vec<String>,
    pub line: u32,
}

/// Every module of the library that has a public item, in the order of their paths.
pub fn library_reference() -> Vec<ReferenceModule> {
    let library = &crate::resolve::library::whole_library();
    let modules =
        library.modules.own_ids().map(|id| library.module(crate::resolve::program::ModuleId(id))).map(|module| {
            let (file, reader) =
                (library.file(module.file), Reader { library, text: &library.file(module.file).source.text });
            let items = module.ast.items.iter().flat_map(|item| reader.items(item)).collect();
            ReferenceModule {
                path: file.source.path.trim_start_matches("<library>/").into(),
                docs: reader.docs(&module.ast.docs),
                items,
            }
        });
    modules.filter(|module| !module.items.is_empty()).collect()
}

struct Reader<'a> {
    library: &'a Program,
    text: &'a str,
}

impl Reader<'_> {
    fn source(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    fn docs(&self, lines: &[Span]) -> String {
        lines.iter().map(|line| doctest::doc_line(self.text, *line)).collect::<Vec<_>>().join("\n")
    }

    fn item(
        &self,
        head: &ast::Head,
        name: &ast::Name,
        owner: Option<String>,
        signature: String,
    ) -> Option<ReferenceItem> {
        if !head.public {
            return None;
        }
        let (docs, found) = (self.docs(&head.docs), doctest::extract(self.text, &head.docs));
        let doctests = found.blocks.into_iter().map(|block| found.text[block].trim().to_owned()).collect();
        Some(ReferenceItem {
            name: name.text.to_string(),
            owner,
            signature,
            docs,
            doctests,
            line: self.library.file(name.span.file).line(name.span.start),
        })
    }

    fn function(&self, function: &ast::Function, owner: Option<String>) -> Option<ReferenceItem> {
        let mut signature = format!("def {}", self.source(function.signature));
        if function.head.has("caller") {
            signature = signature.replace(", origin: string", "").replace("<T: Interface>", "<T>");
        }
        self.item(&function.head, &function.name, owner, signature)
    }

    fn items(&self, item: &ast::Item) -> Vec<ReferenceItem> {
        let found = match item {
            ast::Item::Function(function) => self.function(function, None),
            ast::Item::Const(constant) => {
                self.item(&constant.head, &constant.name, None, format!("const {}", self.source(constant.signature)))
            }
            ast::Item::Trait(def) => self.item(&def.head, &def.name, None, format!("trait {}", def.name.text)),
            ast::Item::Data(data) => self.item(&data.head, &data.name, None, self.data(data)),
            ast::Item::Impl(def) => {
                let bounded = def
                    .generics
                    .iter()
                    .filter_map(|generic| Some(self.source(generic.name.span.to(generic.bounds.last()?.span))));
                let bounds = bounded.collect::<Vec<_>>().join(", ");
                let owner = format!(
                    "{}{}{bounds}",
                    self.source(def.target.span),
                    if bounds.is_empty() { "" } else { " where " }
                );
                return def.methods.iter().filter_map(|method| self.function(method, Some(owner.clone()))).collect();
            }
            _ => None,
        };
        found.into_iter().collect()
    }

    fn data(&self, data: &ast::Data) -> String {
        let generics: Vec<&str> = data.generics.iter().map(|generic| generic.name.text.as_str()).collect();
        let generics = if generics.is_empty() { String::new() } else { format!("<{}>", generics.join(", ")) };
        let first = format!("{} {}{generics}", if data.is_struct { "struct" } else { "type" }, data.name.text);
        if data.head.has("opaque") {
            return first;
        }
        let line = |head: &ast::Head, name: &ast::Name| {
            let docs = head.docs.iter().map(|line| format!("  {}\n", self.source(*line)));
            docs.chain([format!("  {}\n", self.text[name.span.start as usize..].lines().next().unwrap_or_default())])
                .collect::<String>()
        };
        let members: String = match data.is_struct {
            true => data.variants[0].fields.iter().map(|field| line(&field.head, &field.name)).collect(),
            false => data.variants.iter().map(|variant| line(&variant.head, &variant.name)).collect(),
        };
        format!("{first}\n{members}end")
    }
}
