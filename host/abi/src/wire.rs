//! The wire form: how a value of a known [`Shape`](crate::Shape) is written as bytes.
//!
//! | Shape | Bytes |
//! |---|---|
//! | integer, float | little-endian, at its own width |
//! | `bool` | 0 or 1 |
//! | `()`, a struct with no fields | one 0, so that every value takes room and a count is bounded by the message |
//! | `string`, `bytes` | a `u32` length, then the bytes |
//! | list, set, map | a `u32` count, then each element, or each key and its value |
//! | tuple, struct | each part in order |
//! | sum type, `Option` (`None` is 0), `Result` (`Ok` is 0) | the variant's position as a `u32`, then each of its values |
//!
//! The arguments of a call are its values one after another. Shapes that match have the same wire form.
//! A guest trusts what it is handed, so the host validates whatever one guest sends to another.
