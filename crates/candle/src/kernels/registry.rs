//! What each context's layers need, and what has been built for them.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::{Shape, Tuning};

use super::{BuildOptions, Extents, Recipe};
use crate::cuda::InCandle;

pub type Kernels = Arc<dyn Any + Send + Sync>;

/// A [`Recipe`] with its types erased.
pub trait AnyRecipe: fmt::Display + Send + Sync {
    fn is(&self, other: &dyn Any) -> bool;
    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Kernels>;
    fn tune(&self, kernels: &Kernels, shapes: &[Shape]) -> Option<cutlass_rs::Result<Tuning>>;
}

impl<R: Recipe> AnyRecipe for R {
    fn is(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Kernels> {
        Ok(Arc::new(Recipe::build(self, context, options)?))
    }

    fn tune(&self, kernels: &Kernels, shapes: &[Shape]) -> Option<cutlass_rs::Result<Tuning>> {
        <R as Recipe>::tune(kernels.downcast_ref()?, shapes)
    }
}

#[derive(Default)]
pub struct Registry {
    entries: Vec<Entry>,
    /// Its `layers` are not used.
    settings: BuildOptions,
    /// Counts the changes of the settings.
    revision: usize,
    pub is_prepared: bool,
}

struct Entry {
    recipe: Arc<dyn AnyRecipe>,
    needs: Vec<Weak<Extents>>,
    /// None is ever dropped, since a graph may launch its kernels.
    builds: Vec<(Job, Kernels)>,
}

/// A build, which runs with no lock held so that other threads' layers run meanwhile.
#[derive(Clone)]
pub struct Job {
    pub recipe: Arc<dyn AnyRecipe>,
    options: BuildOptions,
    entry: usize,
    revision: usize,
}

pub fn with_registry<T>(context: &Arc<CudaContext>, work: impl FnOnce(&mut Registry) -> T) -> T {
    /// It keeps each context alive, so no other can take its address.
    static REGISTRIES: Mutex<Vec<(Arc<CudaContext>, Registry)>> = Mutex::new(Vec::new());

    let mut registries = REGISTRIES.lock().unwrap_or_else(PoisonError::into_inner);
    let found = registries.iter().position(|(own, _)| Arc::ptr_eq(own, context));
    let index = found.unwrap_or_else(|| {
        registries.push((context.clone(), Registry::default()));
        registries.len() - 1
    });
    work(&mut registries[index].1)
}

impl Registry {
    pub fn settings(&self) -> &BuildOptions {
        &self.settings
    }

    /// What was built before no longer serves.
    pub fn change_settings(&mut self) -> &mut BuildOptions {
        self.revision += 1;
        &mut self.settings
    }

    pub fn add_need(&mut self, recipe: &impl Recipe, extents: &Arc<Extents>) {
        let index = self.index(recipe);
        let needs = &mut self.entries[index].needs;
        if needs.len() == needs.capacity() {
            needs.retain(|need| need.strong_count() > 0);
        }
        needs.push(Arc::downgrade(extents));
    }

    /// The kernels, or how to build them.
    pub fn find(&mut self, recipe: &impl Recipe, extents: Extents) -> Result<Kernels, Job> {
        let index = self.index(recipe);
        self.built(index, &[extents]).ok_or_else(|| {
            // With no `prepare` to say that the model is whole, any shape may follow.
            let others = if self.is_prepared { self.wanted(index) } else { vec![None] };
            self.job(index, &[&others[..], &[extents]].concat())
        })
    }

    /// For each recipe that a living layer needs: its build, those layers, and its kernels if it has run.
    pub fn needed(&self) -> Vec<(Job, Vec<Extents>, Option<Kernels>)> {
        let wanted = (0..self.entries.len()).map(|index| (index, self.wanted(index)));
        let of = |(index, wanted): (usize, Vec<_>)| {
            (self.job(index, &wanted), wanted.clone(), self.built(index, &wanted))
        };
        wanted.filter(|(_, wanted)| !wanted.is_empty()).map(of).collect()
    }

    fn index(&mut self, recipe: &impl Recipe) -> usize {
        self.entries.iter().position(|entry| entry.recipe.is(recipe)).unwrap_or_else(|| {
            let recipe = Arc::new(recipe.clone());
            self.entries.push(Entry { recipe, needs: Vec::new(), builds: Vec::new() });
            self.entries.len() - 1
        })
    }

    fn wanted(&self, index: usize) -> Vec<Extents> {
        let living = self.entries[index].needs.iter().filter_map(Weak::upgrade);
        let mut wanted = Vec::from_iter(living.map(|extents| *extents));
        wanted.sort_unstable();
        wanted.dedup();
        wanted
    }

    fn built(&self, index: usize, wanted: &[Extents]) -> Option<Kernels> {
        let serves = |Job { options: BuildOptions { layers, .. }, revision, .. }: &Job| {
            let has = |extents: &Extents| extents.is_some_and(|layer| layers.contains(&layer));
            *revision == self.revision && (layers.is_empty() || wanted.iter().all(has))
        };
        // The oldest, so that a layer's kernels do not change when another's are built.
        let mut builds = self.entries[index].builds.iter();
        builds.find(|(job, _)| serves(job)).map(|(_, kernels)| kernels.clone())
    }

    fn job(&self, entry: usize, wanted: &[Extents]) -> Job {
        let layers = wanted.iter().copied().collect::<Option<_>>().unwrap_or_default();
        let (recipe, options) = (self.entries[entry].recipe.clone(), self.settings.clone());
        Job { recipe, options: BuildOptions { layers, ..options }, entry, revision: self.revision }
    }

    fn store(&mut self, job: Job, kernels: Kernels) {
        self.entries[job.entry].builds.push((job, kernels));
    }
}

impl Job {
    pub fn run(self, context: &Arc<CudaContext>) -> candle_core::Result<Kernels> {
        let kernels = self.recipe.build(context, &self.options).in_candle()?;
        with_registry(context, |registry| registry.store(self, kernels.clone()));
        Ok(kernels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Packing;

    /// The layers of each build that `prepare` would run. They are then taken as built.
    fn prepare(registry: &mut Registry) -> Vec<Vec<(usize, usize)>> {
        registry.is_prepared = true;
        let jobs = registry.needed().into_iter().filter(|(.., built)| built.is_none());
        let run = |(job, ..): (Job, _, _)| {
            registry.store(job.clone(), Arc::new(()));
            job.options.layers
        };
        jobs.map(run).collect()
    }

    #[test]
    fn only_living_layers_are_prepared_and_only_once() {
        let mut registry = Registry::default();
        let layers = [(8, 16), (32, 16), (8, 16), (64, 64)].map(|layer| Arc::new(Some(layer)));
        layers.iter().for_each(|layer| registry.add_need(&Packing, layer));
        let [_first, _second, _third, dropped] = layers;
        drop(dropped);
        assert_eq!(prepare(&mut registry), [[(8, 16), (32, 16)]]);
        assert!(prepare(&mut registry).is_empty());
        assert!(registry.find(&Packing, Some((32, 16))).is_ok());

        let later = registry.find(&Packing, Some((64, 64))).err().unwrap();
        assert_eq!(later.options.layers, [(8, 16), (32, 16), (64, 64)]);
        registry.change_settings().batch_invariant = true;
        assert!(
            registry.find(&Packing, Some((32, 16))).is_err_and(|job| job.options.batch_invariant)
        );
    }

    #[test]
    fn a_first_call_with_no_prepare_builds_for_any_shape() {
        let mut registry = Registry::default();
        let job = registry.find(&Packing, Some((8, 16))).err().unwrap();
        assert!(job.options.layers.is_empty());
        registry.store(job, Arc::new(()));
        assert!(
            registry.find(&Packing, Some((9, 9))).is_ok() && registry.find(&Packing, None).is_ok()
        );
    }
}
