//! From a statement to a placed plan.
//!
//! 1. A [`Planner`] binds the statement to the catalog. A change becomes the query that yields its rows.
//! 2. The PE fetches what the plan's [`Relations`] need, and the plan is [`optimize`]d.
//! 3. The PE takes the locks that the plan's [`accesses`] call for, and runs its scalar [`subquery`]s.
//! 4. [`place`] decides where each operator runs and how rows get there, and says so in plain English.

mod access;
mod analysis;
mod change;
mod define;
mod direct;
mod explain;
mod index_table;
mod join_index;
mod partition;
mod path;
mod place;
mod scope;
pub mod subquery;
mod system;
mod table;

pub use analysis::ReadingLog;
pub use change::{ChangePlan, ChangeRows, RowFiller};
pub use define::{Alteration, NO_STORAGE, Validation, no_database};
pub use direct::DirectPlan;
pub use explain::Steps;
pub use join_index::optimize_with;
pub use partition::RangeChange;
pub use path::{TableAccess, accesses};
pub use place::{AmpSet, Placement, place};
pub use scope::{Planner, Relations, SystemSchemas};
pub use system::{SystemView, case_blind};
pub use table::{StoredTable, optimize, scanned_tables};
