//! Sharing out kernels among threads that want some of the same ones.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// The keys that some thread is working on.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    taken: Mutex<HashSet<String>>,
    released: Condvar,
}

impl Claims {
    /// Takes those of `keys` that no other thread has. If others have them all, it waits for one
    /// to be released and takes none, since that work may be done by then.
    pub fn take(&self, keys: &[String]) -> Claim<'_> {
        let mut taken = self.lock();
        let free = Vec::from_iter(keys.iter().filter(|&key| taken.insert(key.clone())).cloned());
        if free.is_empty() && !keys.is_empty() {
            let all_taken = |taken: &mut HashSet<_>| keys.iter().all(|key| taken.contains(key));
            drop(self.released.wait_while(taken, all_taken));
        }
        Claim { claims: self, keys: free }
    }

    fn lock(&self) -> MutexGuard<'_, HashSet<String>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Releases its keys when it is dropped.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    keys: Vec<String>,
}

impl Claim<'_> {
    pub fn holds(&self, key: &str) -> bool {
        self.keys.iter().any(|held| held == key)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.lock().retain(|key| !self.holds(key));
        self.claims.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_claims_are_held_at_once_and_share_no_key() {
        let claims = Claims::default();
        let keys = ["a", "b", "c"].map(String::from);
        let (first, second) = (claims.take(&keys[..2]), claims.take(&keys[1..]));
        assert_eq!((&first.keys[..], &second.keys[..]), (&keys[..2], &keys[2..]));
        drop(first);
        assert_eq!(claims.take(&keys).keys, keys[..2]);
    }
}
