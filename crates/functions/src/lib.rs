//! Makes DataFusion's expressions give PostgreSQL's answers.
//!
//! DataFusion wraps on overflow, compares numbers as strings and rounds its own way. So every
//! expression is *resolved* as it is planned: operands are cast by PostgreSQL's rules, and operators
//! become calls of checked functions. Those are stateless and registered by name, so a plan means the
//! same on the PE and on every AMP. `docs/types.md` has the rules.
//!
//! # Planning a query
//!
//! 1. Call [`prepare`] on the AST after every other rewrite, just before `SqlToRel`. It takes care of
//!    number literals, every cast and typed literal (type names included), intervals, unary minus,
//!    `AT TIME ZONE` and `CURRENT_TIMESTAMP` and its kin, so the caller leaves those as they were
//!    parsed. The result is only fit for `SqlToRel`: derive column names and messages beforehand.
//! 2. Give `SqlToRel` a `ContextProvider` that forwards to the [`session_state`]'s functions, table
//!    functions, options, `expr_planners()` and `relation_planners()`. No `TypePlanner` is needed.
//! 3. Run the state's analyzer. It resolves what the planner has no hook for (set operations, VALUES,
//!    join keys, subquery comparisons, expressions built by hand), and may safely run again.
//!
//! # What a resolved plan looks like
//!
//! - Text is `Utf8View`. `Utf8` and `Null` mean an untyped literal, which takes the type of what it
//!   meets; one that met nothing may reach the output. An untyped placeholder is given a field likewise.
//! - Arithmetic is a call of a function named `+`, `-`, `*`, `/` or `%`; unary minus is `negate`.
//! - The aggregates are named `SUM` and `AVG`, in capitals.
//! - A DataFusion `Cast` loses nothing. Any other cast is `cast(value, 'TYPE')` or `assign(value, 'TYPE')`.
//! - A column compared with a constant that fits its type is left bare, against a literal of that type.

mod aggregate;
mod arithmetic;
mod builtins;
mod cast;
mod error;
mod hash;
mod resolve;
mod scalar;
mod session;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

pub use cast::assign;
pub use error::{from_error, to_error};
pub use hash::hash_functions;
pub use session::session_state;
pub use syntax::prepare;
