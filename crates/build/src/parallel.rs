//! Running compilers side by side, within the machine's cores and memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::{fs, panic, thread};

/// The peak of one file's two compilers together.
const KIB_PER_JOB: usize = 7 << 20;

/// Counted once: later, the compilers that other threads run would make the machine look small.
static WORKERS: LazyLock<usize> = LazyLock::new(workers);

/// Applies `job` to every item, on as many threads as may run nvcc. The results keep their order.
pub fn map_in_parallel<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, job(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS.min(items.len())).map(|_| scope.spawn(work)).collect();
        let join = |worker: thread::ScopedJoinHandle<_>| {
            worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        };
        workers.into_iter().flat_map(join).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Shared by the whole process, or threads that each build a `Gemm` would together run out of memory.
pub(crate) static COMPILER_SLOTS: LazyLock<Slots> = LazyLock::new(|| Slots::new(*WORKERS));

/// A limit on how many jobs run at once.
pub(crate) struct Slots {
    free: Mutex<usize>,
    freed: Condvar,
}

impl Slots {
    fn new(count: usize) -> Self {
        Self { free: Mutex::new(count), freed: Condvar::new() }
    }

    /// How many jobs could start now.
    pub(crate) fn free(&self) -> usize {
        *self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a free slot.
    pub(crate) fn take(&self) -> Slot<'_> {
        let free = self.free.lock().and_then(|free| self.freed.wait_while(free, |free| *free == 0));
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Slot(self)
    }
}

/// Frees its slot when it is dropped.
pub(crate) struct Slot<'a>(&'a Slots);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.freed.notify_one();
    }
}

fn workers() -> usize {
    // Cargo tells a build script its `--jobs`.
    let cargo_jobs = std::env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    let cores =
        cargo_jobs.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    available_kib().map_or(cores, |kib| cores.min(kib / KIB_PER_JOB)).max(1)
}

/// The least of the machine's free memory and a container's limit.
fn available_kib() -> Option<usize> {
    let number_in = |text: &str| text.split_whitespace().next()?.parse::<usize>().ok();
    let report = fs::read_to_string("/proc/meminfo").ok()?;
    let free = number_in(report.split_once("MemAvailable:")?.1)?;
    let limit =
        fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| number_in(&text));
    Some(limit.map_or(free, |bytes| free.min(bytes / 1024)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn threads_share_the_slots() {
        let (slots, running) = (Slots::new(2), AtomicUsize::new(0));
        let job = || {
            let _slot = slots.take();
            assert!(running.fetch_add(1, Ordering::SeqCst) < 2);
            thread::sleep(Duration::from_millis(20));
            running.fetch_sub(1, Ordering::SeqCst);
        };
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(job))));
        assert_eq!(slots.free.into_inner().unwrap(), 2);
    }
}
