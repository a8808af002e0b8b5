//! `#[interface]`: a handle for calling plugins, and a trait for serving them.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, Ident, ItemTrait, Result, Visibility};

use crate::method::Method;

pub fn expand(item: ItemTrait, is_from_wit: bool) -> Result<TokenStream> {
    let ItemTrait { attrs, vis, ident, generics, supertraits, items, .. } = item;
    if !generics.params.is_empty() || !supertraits.is_empty() {
        return Err(Error::new_spanned(ident, "an interface cannot be generic or have supertraits"));
    }
    let methods = items.into_iter().map(Method::parse).collect::<Result<Vec<_>>>()?;
    let (name, descriptions) = (ident.unraw().to_string(), methods.iter().map(Method::description));
    let direct = methods.iter().map(|method| method.direct().is_some());
    let calls = methods.iter().enumerate().map(|(position, method)| calls(position, method));
    let provider = provider(&vis, &ident, &methods);
    Ok(quote! {
        #(#attrs)*
        #[derive(Clone, Debug)]
        #[allow(dead_code)]
        #vis struct #ident(::hanki::Module);

        #[allow(dead_code, clippy::too_many_arguments)]
        impl #ident {
            #(#calls)*

            fn __contract() -> &'static ::std::sync::Arc<::hanki::__private::Contract> {
                static CONTRACT: ::std::sync::LazyLock<::std::sync::Arc<::hanki::__private::Contract>> = ::std::sync::LazyLock::new(|| {
                    let interface = ::hanki::abi::Interface { name: #name.into(), methods: ::std::vec![#(#descriptions),*] };
                    let direct = ::std::vec![#(#direct),*];
                    ::hanki::__private::Contract { interface: interface.into(), is_from_wit: #is_from_wit, direct }.into()
                });
                &CONTRACT
            }
        }

        impl ::core::ops::Deref for #ident {
            type Target = ::hanki::Module;

            fn deref(&self) -> &::hanki::Module {
                &self.0
            }
        }

        impl ::hanki::Plugin for #ident {
            fn contract() -> ::core::option::Option<&'static ::std::sync::Arc<::hanki::__private::Contract>> {
                ::core::option::Option::Some(Self::__contract())
            }

            fn wrap(module: ::hanki::Module) -> Self {
                Self(module)
            }
        }

        impl ::hanki::Interface for #ident {
            fn interface() -> &'static ::hanki::abi::Interface {
                &Self::__contract().interface
            }
        }

        #provider
    })
}

/// A name that the user's parameters cannot hide.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// The blocking, the async and the sending method of the handle.
fn calls(position: usize, method: &Method) -> TokenStream {
    let Method { ident, attributes, names, types, reply, default, .. } = method;
    let (out, answer, result) = (local("out"), local("answer"), quote!(::core::result::Result));
    let write = quote!(#(::hanki::Encode::write(&#names, #out);)*);
    let call = match method.direct() {
        Some((owned, lent)) => quote!(self.0.__call_direct::<(#(#owned,)*), #reply, _>(#position, (#(#lent,)*))),
        None => quote!(self.0.__call::<#reply, _>(#position, |#[allow(unused_variables)] #out| { #write })),
    };
    let left_out = match default {
        Some(body) => quote!({
            #[allow(unused_variables)]
            fn default(#(#names: #types),*) -> #reply #body
            default(#(#names),*)
        }),
        None => quote!(::core::unreachable!("a module that lacks a method without a default is never loaded")),
    };
    let (ok, error, unwrap) = match method.thrown() {
        Some((ok, error)) => (quote!(#ok), quote!(#error), quote!(#answer.map_err(::hanki::CallError::Thrown))),
        None => (quote!(#reply), quote!(::core::convert::Infallible), quote!(#result::Ok(#answer))),
    };
    let finish = |call: TokenStream| {
        quote! {
            let #answer: #result<_, ::hanki::CallError<#error>> = #call;
            let #answer = match #answer? {
                ::core::option::Option::Some(#answer) => #answer,
                ::core::option::Option::None => #left_out,
            };
            #unwrap
        }
    };
    let (blocking, awaiting) = (finish(call), finish(quote!(self.0.__call_async::<#reply, _>(#position, #out).await)));
    let async_ident = format_ident!("{}_async", ident.unraw());
    let async_doc = format!("As [`Self::{ident}`], without blocking the caller's thread.");
    let send_ident = format_ident!("{}_send", ident.unraw());
    let send_doc = format!("Sends [`Self::{ident}`] to the actor, and waits only for room in its mailbox.");
    let split = if method.thrown().is_some() { quote!(#answer) } else { quote!(#result::Ok(#answer)) };
    let send = method.is_action.then(|| {
        quote! {
            #[doc = #send_doc]
            pub fn #send_ident(&self, #(#names: #types),*) -> #result<::hanki::Pending<#ok, #error>, ::hanki::CallError<#error>> {
                let mut #out = ::std::vec::Vec::new();
                { #[allow(unused_variables)] let #out = &mut #out; #write }
                match self.0.__send(#position, #out, |#answer: #reply| #split)? {
                    ::core::option::Option::Some(#answer) => #result::Ok(#answer),
                    #[allow(unreachable_code, unused_variables, clippy::diverging_sub_expression)]
                    ::core::option::Option::None => {
                        let #answer: #reply = #left_out;
                        #result::Ok(::hanki::Pending::__answered(#split))
                    }
                }
            }
        }
    });
    quote! {
        #send

        #(#attributes)*
        pub fn #ident(&self, #(#names: #types),*) -> #result<#ok, ::hanki::CallError<#error>> {
            #blocking
        }

        #[doc = #async_doc]
        pub async fn #async_ident(&self, #(#names: #types),*) -> #result<#ok, ::hanki::CallError<#error>> {
            let mut #out = ::std::vec::Vec::new();
            { #[allow(unused_variables)] let #out = &mut #out; #write }
            #awaiting
        }
    }
}

/// The trait that a Rust value implements to meet an `extern`, unless a parameter cannot be read from a plugin.
fn provider(visibility: &Visibility, interface: &Ident, methods: &[Method]) -> Option<TokenStream> {
    let (ident, wrapper) = (format_ident!("{interface}Provider"), format_ident!("__{interface}Provided"));
    let (value, reader, out) = (local("value"), local("reader"), local("out"));
    let (mut declarations, mut arms) = (Vec::new(), Vec::new());
    for (position, method) in methods.iter().enumerate() {
        let Method { ident: name, attributes, names, types, reply, default, is_async, .. } = method;
        let (owned, lending): (Vec<_>, Vec<_>) =
            method.owned()?.into_iter().map(|(ty, lends)| (ty, lends.then(|| quote!(&)))).unzip();
        let (output, call) =
            (quote!(::hanki::HostResult<#reply>), quote!(#ident::#name(&#value, #(#lending #names),*)));
        let answer = default.as_ref().map(|body| {
            quote!(#[allow(unused_variables)] fn default(#(#names: #types),*) -> #reply #body ::core::result::Result::Ok(default(#(#names),*)))
        });
        let (output, body, call) = match is_async {
            true => (
                quote!(impl ::core::future::Future<Output = #output>),
                answer.map(|answer| quote!({ async move { #answer } })),
                quote!(::hanki::__private::block_on(async { #call.await })?),
            ),
            false => (output, answer.map(|answer| quote!({ #answer })), call),
        };
        let body = body.unwrap_or_else(|| quote!(;));
        declarations.push(quote!(#(#attributes)* fn #name(&self, #(#names: #types),*) -> #output #body));
        arms.push(quote!(#position => {
            #(let #names: #owned = ::hanki::Data::read(#reader)?;)*
            ::hanki::Encode::write(&#call?, #out);
        }));
    }
    let doc = format!("Meets a plugin's `extern {interface}`. Hand one to `Builder::provide::<{interface}>`.");
    Some(quote! {
        #[doc = #doc]
        #[allow(dead_code, clippy::too_many_arguments)]
        #visibility trait #ident: ::core::marker::Send + ::core::marker::Sync + 'static {
            #(#declarations)*
        }

        #[doc(hidden)]
        #[allow(dead_code)]
        #visibility struct #wrapper(::hanki::__private::Provider);

        impl<__T: #ident> ::core::convert::From<__T> for #wrapper {
            #[allow(unused_variables)]
            fn from(#value: __T) -> Self {
                Self(::hanki::__private::Provider::rust(#interface::__contract(), move |method, #reader, #out| {
                    match method {
                        #(#arms)*
                        _ => {}
                    }
                    ::core::result::Result::Ok(())
                }))
            }
        }

        impl ::core::convert::From<#wrapper> for ::hanki::__private::Provider {
            fn from(provided: #wrapper) -> Self {
                provided.0
            }
        }

        impl ::hanki::Extern for #interface {
            type Provider = #wrapper;
        }
    })
}
