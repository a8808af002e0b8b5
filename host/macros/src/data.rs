//! `#[derive(Data)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Fields, Generics, Result, parse_quote};

pub fn expand(item: DeriveInput) -> Result<TokenStream> {
    let (ident, name) = (&item.ident, item.ident.unraw().to_string());
    let (shape, write, read, all_fields): (_, _, _, Vec<&Fields>) = match &item.data {
        Data::Struct(data) => {
            let (pattern, write, read) = parts(&quote!(Self), &data.fields);
            let unit =
                data.fields.is_empty().then(|| (quote!(::hanki::Encode::write(&(), out);), quote!(reader.unit()?;)));
            let (write_unit, read_unit) = unit.unwrap_or_default();
            (
                struct_shape(&name, &data.fields),
                quote!(let #pattern = self; #write #write_unit),
                quote!(#read_unit #read),
                vec![&data.fields],
            )
        }
        Data::Enum(data) if !data.variants.is_empty() => {
            let (mut shapes, mut writes, mut reads) = (Vec::new(), Vec::new(), Vec::new());
            for (position, variant) in data.variants.iter().enumerate() {
                let (case, name, payload) =
                    (&variant.ident, variant.ident.unraw().to_string(), shapes_of(&variant.fields));
                let (pattern, write, read) = parts(&quote!(Self::#case), &variant.fields);
                shapes.push(quote!(::hanki::abi::Variant { name: #name.into(), payload: ::std::vec![#(#payload),*], json_name: ::core::option::Option::None }));
                writes.push(quote!(#pattern => { ::hanki::abi::wire::write_count(#position, out); #write }));
                reads.push(if position + 1 < data.variants.len() {
                    quote!(#position => #read)
                } else {
                    quote!(_ => #read)
                });
            }
            let count = data.variants.len();
            let shape = quote!(::hanki::abi::Shape::Sum { name: #name.into(), variants: ::std::vec![#(#shapes),*] });
            let fields = data.variants.iter().map(|variant| &variant.fields).collect();
            (shape, quote!(match self { #(#writes)* }), quote!(match reader.tag(#count)? { #(#reads),* }), fields)
        }
        _ => return Err(Error::new_spanned(ident, "only a struct, or an enum with variants, can pass to a plugin")),
    };
    let types = all_fields.into_iter().flatten().map(|field| &field.ty);
    let (writing, reading) =
        (bounded(&item.generics, quote!(::hanki::Encode)), bounded(&item.generics, quote!(::hanki::Data)));
    let ((writing, arguments, writing_where), (reading, _, reading_where)) =
        (writing.split_for_impl(), reading.split_for_impl());
    let mut expanded = quote! {
        #[automatically_derived]
        impl #writing ::hanki::Encode for #ident #arguments #writing_where {
            const DEPTH: usize = 1 + ::hanki::__private::deepest(&[#(<#types as ::hanki::Encode>::DEPTH),*]);

            fn shape() -> ::hanki::abi::Shape {
                const { assert!(<Self as ::hanki::Encode>::DEPTH <= ::hanki::abi::Shape::MAX_DEPTH, "this type nests too deep to pass to a plugin") };
                #shape
            }

            #[inline]
            fn write(&self, out: &mut ::std::vec::Vec<u8>) {
                #write
            }
        }
    };
    // A type that borrows can be handed to a plugin, but not had back from one.
    if item.generics.lifetimes().next().is_none() {
        expanded.extend(quote! {
            #[automatically_derived]
            impl #reading ::hanki::Data for #ident #arguments #reading_where {
                #[inline]
                fn read(reader: &mut ::hanki::abi::wire::Reader) -> ::core::result::Result<Self, ::hanki::abi::wire::WireError> {
                    ::core::result::Result::Ok({ #read })
                }
            }
        });
    }
    Ok(expanded)
}

/// A pattern that binds the fields, the statements that write them, and the expression that reads them.
fn parts(path: &TokenStream, fields: &Fields) -> (TokenStream, TokenStream, TokenStream) {
    let members: Vec<_> = fields.members().collect();
    let names: Vec<_> = (0..members.len()).map(|at| format_ident!("field_{at}")).collect();
    (
        quote!(#path { #(#members: #names),* }),
        quote!(#(::hanki::Encode::write(#names, out);)*),
        quote!(#path { #(#members: ::hanki::Data::read(reader)?),* }),
    )
}

fn struct_shape(name: &str, fields: &Fields) -> TokenStream {
    match (fields, &shapes_of(fields)[..]) {
        (Fields::Unnamed(_), [only]) => only.clone(),
        (Fields::Unnamed(_), parts @ [_, ..]) => quote!(::hanki::abi::Shape::Tuple(::std::vec![#(#parts),*])),
        (_, shapes) => {
            let names = fields.iter().flat_map(|field| &field.ident).map(|ident| ident.unraw().to_string());
            let none = quote!(::core::option::Option::None);
            quote!(::hanki::abi::Shape::Struct {
                name: #name.into(),
                fields: ::std::vec![#(::hanki::abi::Field { name: #names.into(), shape: #shapes, json_name: #none, default_entry: #none }),*],
            })
        }
    }
}

fn shapes_of(fields: &Fields) -> Vec<TokenStream> {
    fields.iter().map(|field| &field.ty).map(|ty| quote!(<#ty as ::hanki::Encode>::shape())).collect()
}

fn bounded(generics: &Generics, bound: TokenStream) -> Generics {
    let mut generics = generics.clone();
    generics.type_params_mut().for_each(|param| param.bounds.push(parse_quote!(#bound)));
    generics
}
