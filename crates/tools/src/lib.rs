//! What runs on the user's side: the shell, the loader and the checker, all over the gRPC client.
//!
//! The functions here are `async` for the network's sake, but read files and the terminal with blocking calls.
//! Drive them with `block_on`, on a multi-threaded runtime whose workers keep the connection going meanwhile.

mod check;
mod connect;
mod load;
mod report;
mod shell;
mod text;

pub use check::check;
pub use connect::Connection;
pub use load::{FileFormat, LoadOptions, load};
pub use report::report;
pub use shell::Shell;
