//! One method of an interface, as its declaration has it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Block, Error, FnArg, GenericArgument, Ident, Pat, PathArguments, Result, ReturnType, TraitItem, Type,
    parse_quote,
};

const SCALARS: [&str; 11] = ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f32", "f64"];

pub struct Method {
    pub ident: Ident,
    /// All but `#[hanki(…)]`.
    pub attributes: Vec<Attribute>,
    pub names: Vec<Ident>,
    pub types: Vec<Type>,
    /// As declared, a `Result` included.
    pub reply: Type,
    pub default: Option<Block>,
    pub is_async: bool,
    pub is_action: bool,
    /// `io`, `fs` and `net`.
    effects: [bool; 3],
}

impl Method {
    pub fn parse(item: TraitItem) -> Result<Method> {
        let TraitItem::Fn(function) = item else {
            return Err(Error::new_spanned(item, "an interface holds only methods"));
        };
        let signature = function.sig;
        if !signature.generics.params.is_empty() {
            return Err(Error::new_spanned(signature.generics, "a method of an interface cannot be generic"));
        }
        let (marks, attributes): (Vec<_>, _) =
            function.attrs.into_iter().partition(|attribute| attribute.path().is_ident("hanki"));
        let (mut is_action, mut effects) = (false, [false; 3]);
        for mark in marks {
            mark.parse_nested_meta(|word| {
                match ["io", "fs", "net"].iter().position(|effect| word.path.is_ident(effect)) {
                    Some(effect) => effects[effect] = true,
                    None if word.path.is_ident("action") => {}
                    None => return Err(word.error("expected `action`, `io`, `fs` or `net`")),
                }
                is_action = true;
                Ok(())
            })?;
        }
        let (mut names, mut types) = (Vec::new(), Vec::new());
        for input in signature.inputs {
            // A plugin's functions take no `self`, but writing one is harmless.
            let FnArg::Typed(param) = input else { continue };
            let Pat::Ident(name) = *param.pat else {
                return Err(Error::new_spanned(param.pat, "a parameter needs a plain name"));
            };
            names.push(name.ident);
            types.push(*param.ty);
        }
        let reply = match signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, reply) => *reply,
        };
        let (ident, default, is_async) = (signature.ident, function.default, signature.asyncness.is_some());
        Ok(Method { ident, attributes, names, types, reply, default, is_async, is_action, effects })
    }

    /// An expression for its `hanki::abi::Method`.
    pub fn description(&self) -> TokenStream {
        let Method { types, reply, effects: [io, fs, net], .. } = self;
        let name = format!("{}{}", self.ident.unraw(), if self.is_action { "!" } else { "" });
        let (names, has_default) = (self.names.iter().map(|name| name.unraw().to_string()), self.default.is_some());
        quote!(::hanki::abi::Method {
            signature: ::hanki::__private::signature(
                #name,
                ::std::vec![#((#names, <#types as ::hanki::Encode>::shape())),*],
                <#reply as ::hanki::Encode>::shape(),
                ::hanki::abi::Effects { io: #io, fs: #fs, net: #net },
            ),
            has_default: #has_default,
        })
    }

    /// The two sides of its reply, if that is a `Result`.
    pub fn thrown(&self) -> Option<(&Type, &Type)> {
        let Type::Path(path) = &self.reply else { return None };
        let last = path.path.segments.last().filter(|last| last.ident == "Result")?;
        let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
        match Vec::from_iter(&arguments.args)[..] {
            [GenericArgument::Type(ok), GenericArgument::Type(error)] => Some((ok, error)),
            _ => None,
        }
    }

    /// If it has only scalars, strings and bytes: for each parameter, its owned type and an expression that lends it.
    pub fn direct(&self) -> Option<(Vec<TokenStream>, Vec<TokenStream>)> {
        let spelling = |ty: &Type| ty.to_token_stream().to_string().replace(' ', "");
        let param = |(name, ty): (&Ident, &Type)| match &*spelling(ty) {
            "&str" | "String" | "&String" => Some((quote!(::std::string::String), quote!(&#name[..]))),
            "&[u8]" | "Vec<u8>" | "&Vec<u8>" => Some((quote!(::std::vec::Vec<u8>), quote!(&#name[..]))),
            other => SCALARS.contains(&other).then(|| (quote!(#ty), quote!(#name))),
        };
        let reply = spelling(&self.reply);
        let is_plain = SCALARS.contains(&&*reply) || ["()", "String", "Vec<u8>"].contains(&&*reply);
        self.names
            .iter()
            .zip(&self.types)
            .map(param)
            .collect::<Option<_>>()
            .filter(|_| is_plain && self.names.len() <= crate::spelling::MOST_WORDS)
    }

    /// For each parameter, the type to read from a plugin and whether the method borrows it. `None` if one cannot be read.
    pub fn owned(&self) -> Option<Vec<(TokenStream, bool)>> {
        let owned = |ty: &Type| {
            let (owned, is_borrowed) = match ty {
                Type::Reference(reference) => match &*reference.elem {
                    Type::Slice(slice) => (slice.elem.to_token_stream(), true),
                    Type::Path(path) if path.path.is_ident("str") => (quote!(::std::string::String), true),
                    other => (other.to_token_stream(), true),
                },
                other => (other.to_token_stream(), false),
            };
            let is_slice = matches!(ty, Type::Reference(reference) if matches!(*reference.elem, Type::Slice(_)));
            let borrows_within = owned.to_string().contains(['&', '\'']);
            (!borrows_within).then(|| (if is_slice { quote!(::std::vec::Vec<#owned>) } else { owned }, is_borrowed))
        };
        self.types.iter().map(owned).collect()
    }
}
