//! Lets work be tried on a thread that must not wait for the disk.

use std::cell::Cell;

use amphora_core::{Error, Result};

thread_local! {
    static IS_HASTY: Cell<bool> = const { Cell::new(false) };
}

/// None if the work fails, as it does when it needs more than the cache has. It is then to be run again in the usual way.
pub fn without_disk<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_HASTY.set(self.0);
        }
    }
    let _restore = Restore(IS_HASTY.replace(true));
    work().ok()
}

pub(crate) fn check_may_wait() -> Result<()> {
    if IS_HASTY.get() { Err(Error::internal("hasty work needs the disk")) } else { Ok(()) }
}
