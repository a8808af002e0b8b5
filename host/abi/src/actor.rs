//! What a manifest says of actors.
//!
//! An actor is an instance of the module's component, driven through the wire entries named here.
//!
//! A message or a reply is in wire form, where a handle is its `u32` number in the sender's table. If its layout
//! [holds a handle](Layout::holds_handle), the offset of each handle follows as a `u32`, and then how many there are. The
//! host replaces each number with the receiver's, and may leave the list on.

mod layout;
mod plain;
mod structure;
#[cfg(test)]
mod tests;
mod upgrade;

use serde::{Deserialize, Serialize};
pub use structure::classes;
pub use upgrade::{Change, NeedsMigration, Plan, plan};

use crate::{Effects, Integer, Interface, Signature};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// `Counter`, or `lib/jobs.Worker` for one that is not in the entry file.
    pub name: String,
    /// It is `pub` and in the entry file, so it may be the module's own actor.
    pub public: bool,
    /// A struct of the state's fields.
    pub state: Layout,
    pub handlers: Vec<Handler>,
    pub migrations: Vec<Migration>,
    /// Takes an `Option` of each field in order, and gives each `None` its starting value. Replies with `()`.
    pub start: u32,
    /// Takes nothing. Writes the state through `hanki:plugin/state`, and replies with each field's offset, a `List<u32>`.
    pub save: u32,
    /// Takes a `List<(u32, u32)>` of a field's position and its offset, in the order of the offsets, and reads those
    /// through `hanki:plugin/state`. Other fields get their starting values. Replies with `()`.
    pub restore: u32,
    /// Takes nothing, drops the state, and replies with `()`. Only the leak check needs it.
    pub discard: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handler {
    /// With its `!`.
    pub name: String,
    /// Takes the message, and replies with the result, or with a `Result` if the handler throws.
    pub entry: u32,
    #[serde(default)]
    pub effects: Effects,
    /// A tuple of the parameters.
    pub message: Layout,
    pub reply: Layout,
    /// There if the handler can be in a module interface.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
}

impl Handler {
    /// Whether mail for a handler with that message and that reply can go to this one.
    pub fn takes(&self, [message, reply]: [&Layout; 2]) -> bool {
        self.message.same_structure(message) && self.reply.same_structure(reply)
    }
}

/// A `migrate` hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    /// The struct that it takes.
    pub old: Layout,
    /// The state's fields that are copied from the old struct, so that the host leaves them out of the second list.
    pub carried: Vec<String>,
    /// Stands in for [`Actor::restore`], with two such lists: all of the old struct's fields, then the state's fields that
    /// kept their name and structure.
    pub entry: u32,
}

/// The structure of anything but a function. Unlike a [`Shape`](crate::Shape) it may be recursive, and may hold handles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The first is the whole. Parts refer to each other by position.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Bool,
    Integer(Integer),
    F32,
    F64,
    String,
    Bytes,
    List(u32),
    Set(u32),
    Map(u32, u32),
    /// `()` too.
    Tuple(Vec<u32>),
    /// `name` is as the source would write the type, such as `Pair<int>`. It is no part of the structure.
    Struct {
        name: String,
        fields: Vec<(String, u32)>,
    },
    /// `Option` and `Result` too.
    Sum {
        name: String,
        variants: Vec<(String, Vec<u32>)>,
    },
    Regex,
    /// By [`Actor::name`].
    ActorRef(String),
    Future(u32),
    Module(Interface),
    Conn,
}

impl Layout {
    pub fn holds_handle(&self) -> bool {
        self.parts.iter().any(Part::is_handle)
    }
}
