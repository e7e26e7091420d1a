//! Values on the wire: PostgreSQL's types, and their text and binary forms to and from Arrow.
//!
//! The text forms of scalars belong to the `formats` crate, which files use too.

mod array;
mod numeric;
mod parameter;
mod result;
mod types;

pub use parameter::{from_binary, from_text, null, utf8};
pub use result::ColumnEncoder;
pub use types::{PgType, Scalar, type_modifier};

/// PostgreSQL counts from 2000-01-01, and Arrow from 1970-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;
const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

#[cfg(test)]
mod tests;
