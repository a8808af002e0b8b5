//! What a server does on any back end.

mod access;
mod actors;
mod calls;
mod input;
mod isolation;
mod upgrades;
