//! Compiling side by side, with progress.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{panic, thread};

/// Work that runs nvcc, and what to call it.
pub struct Job<'a, T> {
    pub label: String,
    work: Box<dyn FnOnce() -> cutlass_rs::Result<T> + Send + 'a>,
}

impl<'a, T> Job<'a, T> {
    pub fn new(label: String, work: impl FnOnce() -> cutlass_rs::Result<T> + Send + 'a) -> Self {
        Self { label, work: Box::new(work) }
    }
}

/// Each job's label and outcome, in order. They all start at once, as the library limits nvcc's jobs.
pub fn run<T: Send>(jobs: Vec<Job<'_, T>>) -> Vec<(String, cutlass_rs::Result<T>)> {
    let (start, total, done) = (Instant::now(), jobs.len(), AtomicUsize::new(0));
    let run = &|Job { label, work }: Job<'_, T>| {
        let outcome = work();
        let place = done.fetch_add(1, Ordering::Relaxed) + 1;
        let verdict = if outcome.is_ok() { "ready" } else { "failed" };
        log::info!("[{place}/{total}] {label}: {verdict} after {} s", start.elapsed().as_secs());
        (label, outcome)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(jobs.into_iter().map(|job| scope.spawn(move || run(job))));
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    })
}
