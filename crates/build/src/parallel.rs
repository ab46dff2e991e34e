//! Running compilers side by side, within the machine's cores and memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, panic, thread};

/// The peak of one file's two compilers together.
const KIB_PER_JOB: usize = 7 << 20;

/// Applies `job`, which runs nvcc, to every item. The results are in the items' order.
pub fn map_in_parallel<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, job(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..workers().min(items.len())).map(|_| scope.spawn(work)).collect();
        let join = |worker: thread::ScopedJoinHandle<_>| {
            worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        };
        workers.into_iter().flat_map(join).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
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
