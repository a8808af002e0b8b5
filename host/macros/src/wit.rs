//! `interface_from_wit!`: Rust declarations for a WIT world, which the other macros then expand.

use std::collections::HashMap;
use std::path::Path;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, Ident, LitStr, Result, Token};
use wit_parser::{Docs, Function, Resolve, Type, TypeDefKind, TypeId, WorldItem, WorldKey};

use crate::spelling::{camel_name, is_built_in, is_unit, snake_name};

pub fn expand(input: TokenStream) -> Result<TokenStream> {
    let arguments = Punctuated::<LitStr, Token![,]>::parse_terminated.parse2(input)?;
    let (file, world) = match &Vec::from_iter(arguments)[..] {
        [file] => (file.clone(), None),
        [file, world] => (file.clone(), Some(world.value())),
        _ => {
            return Err(Error::new(
                Span::call_site(),
                "expected the path of a .wit file, and perhaps the name of a world",
            ));
        }
    };
    let failed = |why: String| Error::new(file.span(), format!("{}: {why}", file.value()));
    let path = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join(file.value());
    let mut resolve = Resolve::default();
    let (package, sources) = resolve.push_path(&path).map_err(|error| failed(format!("{error:#}")))?;
    let world = &resolve.worlds
        [resolve.select_world(&[package], world.as_deref()).map_err(|error| failed(format!("{error:#}")))?];

    let mut interfaces = vec![(
        world.name.clone(),
        &world.docs,
        world.exports.values().flat_map(|item| functions(&resolve, item)).collect(),
    )];
    let mut loose = Vec::new();
    for (key, item) in &world.imports {
        match (key, item) {
            (_, WorldItem::Function(function)) => loose.push(function),
            (_, WorldItem::Interface { id, .. }) if !is_built_in(&resolve.name_world_key(key)) => {
                let interface = &resolve.interfaces[*id];
                let name = if let WorldKey::Name(name) = key { Some(name.clone()) } else { interface.name.clone() };
                interfaces.push((name.unwrap_or_default(), &interface.docs, functions(&resolve, item)));
            }
            _ => {}
        }
    }
    interfaces.push((format!("{}-imports", world.name), &world.docs, loose));

    // Naming the files makes Cargo expand this again when one changes.
    let sources = sources.paths().filter_map(Path::to_str);
    let mut expanded = quote!(#(const _: &[u8] = include_bytes!(#sources);)*);
    let mut types = Types { resolve: &resolve, declared: HashMap::new(), declarations: TokenStream::new() };
    for (at, (name, about, functions)) in interfaces.into_iter().enumerate() {
        if at == 0 || !Vec::is_empty(&functions) {
            let methods = functions
                .into_iter()
                .map(|function| types.method(function))
                .collect::<std::result::Result<Vec<_>, _>>();
            let (name, about, methods) = (ident(&camel_name(&name)), docs(about), methods.map_err(failed)?);
            expanded
                .extend(crate::interface::expand(syn::parse2(quote!(#about pub trait #name { #(#methods)* }))?, true)?);
        }
    }
    expanded.extend(types.declarations);
    Ok(expanded)
}

fn functions<'a>(resolve: &'a Resolve, item: &'a WorldItem) -> Vec<&'a Function> {
    match item {
        WorldItem::Function(function) => vec![function],
        WorldItem::Interface { id, .. } => resolve.interfaces[*id].functions.values().collect(),
        WorldItem::Type { .. } => Vec::new(),
    }
}

type Converted = std::result::Result<TokenStream, String>;

struct Types<'a> {
    resolve: &'a Resolve,
    declared: HashMap<TypeId, Ident>,
    declarations: TokenStream,
}

impl Types<'_> {
    fn method(&mut self, function: &Function) -> Converted {
        let mut params = Vec::new();
        for param in &function.params {
            let name = ident(&snake_name(&param.name));
            let ty = match (&param.ty, self.kind(&param.ty)) {
                (Type::String, _) => quote!(&str),
                (_, Some(TypeDefKind::List(element))) => self.rust(&element).map(|element| quote!(&[#element]))?,
                (other, _) => self.rust(other)?,
            };
            params.push(quote!(#name: #ty));
        }
        let (name, about, result) =
            (ident(&snake_name(&function.name)), docs(&function.docs), self.optional(&function.result)?);
        Ok(quote!(#about fn #name(#(#params),*) -> #result;))
    }

    fn kind(&self, ty: &Type) -> Option<TypeDefKind> {
        if let Type::Id(id) = ty { Some(self.resolve.types[*id].kind.clone()) } else { None }
    }

    fn optional(&mut self, ty: &Option<Type>) -> Converted {
        ty.as_ref().map_or(Ok(quote!(())), |ty| self.rust(ty))
    }

    fn rust(&mut self, ty: &Type) -> Converted {
        let id = match ty {
            Type::Id(id) => *id,
            Type::Char | Type::ErrorContext => return Err(format!("Hanki has no type like `{ty:?}`")),
            Type::String => return Ok(quote!(String)),
            scalar => {
                return format!("{scalar:?}")
                    .to_lowercase()
                    .replace('s', "i")
                    .parse()
                    .map_err(|_| "not a scalar".into());
            }
        };
        if let Some(name) = self.declared.get(&id) {
            return Ok(quote!(#name));
        }
        let definition = &self.resolve.types[id];
        let (keyword, members) = match &definition.kind {
            TypeDefKind::Type(inner) => return self.rust(inner),
            TypeDefKind::List(element) => return self.rust(element).map(|element| quote!(Vec<#element>)),
            TypeDefKind::Option(inner) => return self.rust(inner).map(|inner| quote!(Option<#inner>)),
            TypeDefKind::Result(result) => {
                let (ok, error) = (self.optional(&result.ok)?, self.optional(&result.err)?);
                return Ok(quote!(::core::result::Result<#ok, #error>));
            }
            TypeDefKind::Tuple(tuple) => {
                let parts =
                    tuple.types.iter().map(|part| self.rust(part)).collect::<std::result::Result<Vec<_>, _>>()?;
                return Ok(quote!((#(#parts,)*)));
            }
            TypeDefKind::Enum(cases) if is_unit(cases.cases.iter().map(|case| &*case.name)) => {
                (quote!(struct), Vec::new())
            }
            TypeDefKind::Enum(cases) => {
                (quote!(enum), cases.cases.iter().map(|case| self.case(&case.name, &case.docs, &None)).collect())
            }
            TypeDefKind::Variant(variant) => {
                (quote!(enum), variant.cases.iter().map(|case| self.case(&case.name, &case.docs, &case.ty)).collect())
            }
            TypeDefKind::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    let (name, about, ty) = (ident(&snake_name(&field.name)), docs(&field.docs), self.rust(&field.ty)?);
                    Ok(quote!(#about pub #name: #ty))
                });
                (quote!(struct), fields.collect())
            }
            other => return Err(format!("a WIT {} cannot be in a module interface", other.as_str())),
        };
        let members = members.into_iter().collect::<std::result::Result<Vec<_>, String>>()?;
        // Types of different interfaces may share a name.
        let base = camel_name(definition.name.as_deref().unwrap_or_default());
        let mut names =
            [base.clone()].into_iter().chain((2..).map(|number| format!("{base}{number}"))).map(|name| ident(&name));
        let name =
            names.find(|name| self.declared.values().all(|taken| taken != name)).expect("there is no end of numbers");
        let about = docs(&definition.docs);
        self.declarations.extend(
            quote!(#about #[allow(non_camel_case_types)] #[derive(Clone, Debug, PartialEq, ::hanki::Data)] pub #keyword #name { #(#members),* }),
        );
        self.declared.insert(id, name.clone());
        Ok(quote!(#name))
    }

    fn case(&mut self, name: &str, about: &Docs, payload: &Option<Type>) -> Converted {
        let (name, about) = (ident(&camel_name(name)), docs(about));
        let payload = payload.as_ref().map(|ty| self.rust(ty).map(|ty| quote!((#ty)))).transpose()?;
        Ok(quote!(#about #name #payload))
    }
}

/// A keyword becomes a raw identifier, or where it cannot, gets a `_`. WIT sees neither.
fn ident(name: &str) -> Ident {
    let spellings = [name.to_owned(), format!("r#{name}"), format!("{name}_")];
    let allowed = spellings
        .iter()
        .filter(|spelling| !["gen", "r#self", "r#Self", "r#super", "r#crate"].contains(&spelling.as_str()));
    allowed
        .into_iter()
        .find_map(|spelling| syn::parse_str(spelling).ok())
        .expect("a WIT name and a `_` are an identifier")
}

fn docs(docs: &Docs) -> Option<TokenStream> {
    docs.contents.as_ref().map(|text| quote!(#[doc = #text]))
}
