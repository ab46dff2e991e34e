//! Collects the crate's warnings.

use std::cell::RefCell;

use log::{Level, LevelFilter, Log, Metadata, Record};

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = RefCell::default();
}

struct Collector;

impl Log for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() == Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// What `work` returns, and the warnings that it logs.
pub fn warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    // Only the first test to come here sets it.
    let _ = log::set_logger(&Collector);
    log::set_max_level(LevelFilter::Warn);
    WARNINGS.take();
    (work(), WARNINGS.take())
}
