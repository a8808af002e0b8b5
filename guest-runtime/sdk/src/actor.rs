//! State that outlives faults, reloads and hibernation.

/// The state of a plugin that is an actor. Name the type in [`actor!`](crate::actor!).
///
/// The host takes a snapshot after each message, and restores the last one into a fresh instance when it needs to. So a
/// message that panics changes nothing, and whatever is kept outside this value may be lost at any time.
pub trait Actor: Default {
    fn snapshot(&self) -> Vec<u8>;

    /// The bytes may come from another version of the plugin, so a format should start by saying which it is.
    /// An error refuses the reload, and the old version goes on.
    fn restore(snapshot: &[u8]) -> Result<Self, String>;
}

pub mod bindings {
    wit_bindgen::generate!({
        inline: "package hanki:sdk-actor; world actor { export hanki:plugin/snapshots@1.0.0; }",
        path: "../../wit/plugin.wit",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_snapshots",
    });
}

/// Makes the plugin an actor whose state is one value of this type, which implements [`Actor`].
/// The type gains `with`, which lends the value: `Tally::with(|tally| tally.total += 1)`.
#[macro_export]
macro_rules! actor {
    ($state:ident) => {
        const _: () = {
            use $crate::actor::bindings;

    ::std::thread_local!(static STATE: ::std::cell::RefCell<$state> = ::std::default::Default::default());

            impl $state {
                pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
                    STATE.with_borrow_mut(work)
                }
            }

            impl bindings::exports::hanki::plugin::snapshots::Guest for $state {
                fn snapshot() -> ::std::vec::Vec<u8> {
                    STATE.with_borrow($crate::Actor::snapshot)
                }

                fn restore(snapshot: ::std::vec::Vec<u8>) -> ::std::result::Result<(), ::std::string::String> {
                    $crate::Actor::restore(&snapshot).map(|state| STATE.set(state))
                }
            }

    bindings::export_snapshots!($state with_types_in bindings);
        };
    };
}
