//! The procedural macros of the `hanki` crate. Use them through that.

mod data;
mod interface;
mod method;
#[allow(dead_code, reason = "it is `hanki-abi`'s file, of which only a part is needed")]
mod spelling;
mod wit;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Declares what a plugin implements, or what it may call.
///
/// ```text
/// #[hanki::interface]
/// pub trait Notes {
///     fn title(text: &str) -> String;                  // def title(text: string) -> string
///     #[hanki(fs)]
///     fn save(note: Note) -> Result<(), SaveError>;    // def save!(note: Note) [fs, throws SaveError]
///     fn version() -> i64 { 1 }                        // a plugin may leave this out
/// }
/// ```
///
/// The trait becomes:
///
/// - A handle, `Notes`, which is `Clone + Send + Sync` and derefs to `hanki::Module`. It has each method twice, as
///   `title` and `title_async`, and both give a `Result` with a `hanki::CallError`. A `!` method also has a `_send`
///   form, which gives a `hanki::Pending` answer.
/// - A trait, `NotesProvider`, for a Rust value that meets a plugin's `extern Notes`. A method declared `async fn` is
///   async there.
///
/// `#[hanki(action)]` puts a `!` on the Hanki name. So does each of `io`, `fs` and `net`, which are the effects that a
/// plugin's function may have. The error of a `Result` is what the method throws.
#[proc_macro_attribute]
pub fn interface(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as syn::parse::Nothing);
    interface::expand(parse_macro_input!(item), false).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Declares the interfaces and types of a WIT world: `hanki::interface_from_wit!("wit/greeter.wit")`.
///
/// The path is relative to the crate's `Cargo.toml`. A second argument names the world, where the file has several.
/// The world's exports become an interface named after it, and each interface that it imports becomes one to provide;
/// see [`macro@interface`]. WIT has no `!` and no effects, so a Hanki plugin may have either.
#[proc_macro]
pub fn interface_from_wit(input: TokenStream) -> TokenStream {
    wit::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a struct or an enum pass to and from plugins.
///
/// It matches a Hanki type whose fields, or variants, have the same names and structures in the same order. A variant's
/// values go by position. A tuple struct is a tuple, or with one field, that field's type.
#[proc_macro_derive(Data)]
pub fn derive_data(item: TokenStream) -> TokenStream {
    data::expand(parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}
