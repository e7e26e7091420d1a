//! The functions that replace DataFusion's where those disagree with PostgreSQL's, or are missing.

mod calendar;
mod choice;
mod clock;
mod matching;
mod math;
mod numeral;
mod pattern;
mod regex;
mod rounding;
mod series;
mod text;

pub use self::choice::COALESCE_ONCE;
pub use self::matching::{LIKE_ESCAPE, SIMILAR_TO_ESCAPE};
pub use self::regex::{REGEXP_LIKE, REPLACEMENT, regex};
pub use self::series::{series_list, series_table};
pub use self::text::{BYTE_COUNT, padded, printed};
use crate::arithmetic::order::{INTERVAL_LENGTH, PACK_FLOAT, PACK_INTERVAL, UNPACK_FLOAT, UNPACK_INTERVAL};
use crate::arithmetic::temporal::NEXT_MIDNIGHT;
use crate::arithmetic::{ABS, ADD, DIVIDE, MULTIPLY, NEGATE, REMAINDER, SUBTRACT, XOR};
use crate::cast::{ASSIGN, CAST, TRY_CAST};
use crate::hash::{BUCKET_OWNER, HASHBUCKET, HASHROW};
use crate::partition::{PARTITION, RANGE_N};
use crate::scalar::Function;

pub fn all() -> impl Iterator<Item = &'static Function> {
    let operators = [&ADD, &SUBTRACT, &MULTIPLY, &DIVIDE, &REMAINDER, &NEGATE, &ABS, &XOR];
    let ordering = [&INTERVAL_LENGTH, &PACK_INTERVAL, &UNPACK_INTERVAL, &PACK_FLOAT, &UNPACK_FLOAT, &NEXT_MIDNIGHT];
    let casts = [&CAST, &ASSIGN, &TRY_CAST];
    let others = [&HASHROW, &HASHBUCKET, &BUCKET_OWNER, &series::SERIES_END, &LIKE_ESCAPE, &SIMILAR_TO_ESCAPE];
    let others = others.into_iter().chain([&RANGE_N, &PARTITION]);
    let lists = [calendar::ALL, choice::ALL, clock::ALL, math::ALL, pattern::ALL, regex::ALL, rounding::ALL, text::ALL];
    operators.into_iter().chain(ordering).chain(casts).chain(others).chain(lists.into_iter().flatten().copied())
}
