//! The Rust client for Amphora's gRPC API.
//!
//! ```no_run
//! use amphora_client::{Event, Options, Session};
//!
//! # async fn example() -> amphora_client::Result<()> {
//! let mut session = Session::connect(&Options::new("127.0.0.1:7025")).await?;
//! session.execute("INSERT INTO orders VALUES ($1, $2)", &[7.into(), "2024-02-29".into()]).await?;
//!
//! let mut reply = session.query("SELECT * FROM orders", &[]).await?;
//! while let Some(event) = reply.next().await? {
//!     if let Event::Batch(batch) = event {
//!         println!("{} rows", batch.num_rows());
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Session`] runs one request at a time. Dropping it rolls back whatever is not committed.

mod connect;
mod error;
mod load;
mod parameter;
mod reply;
mod session;

pub use arrow;
pub use connect::{Canceller, Options};
pub use error::{Error, Result, ServerError};
pub use load::Load;
pub use parameter::Parameter;
pub use reply::{Event, Notice, Output, Reply};
pub use session::{Session, TransactionStatus};
