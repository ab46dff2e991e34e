//! Configurations as types, so that an illegal one does not compile.

use std::marker::PhantomData;

use crate::{Config, Schedule};

/// A kernel for Ampere and later, whose loads of A and B are `LOAD_BYTES` wide.
#[derive(Debug)]
pub struct Sm80<T, St = MaxStages, const LOAD_BYTES: u32 = 16>(PhantomData<(T, St)>);

/// A Hopper kernel. `S` is [`WarpSpecialized`], [`Pingpong`], [`Cooperative`] or [`Decode`].
#[derive(Debug)]
pub struct Sm90<S, T, C, St = MaxStages>(PhantomData<(S, T, C, St)>);

/// A data-centre Blackwell kernel. `S` is [`OneSm`] or [`TwoSm`].
#[derive(Debug)]
pub struct Sm100<S, T, C, St = MaxStages>(PhantomData<(S, T, C, St)>);

/// A consumer Blackwell kernel, for NVFP4 and MX.
#[derive(Debug)]
pub struct Sm120<T, St = MaxStages>(PhantomData<(T, St)>);

/// The configuration `C` with the stream-K scheduler, which also does split-K.
#[derive(Debug)]
pub struct StreamK<C>(PhantomData<C>);

/// The configuration `C` computing `Dᵀ = Bᵀ·Aᵀ`, so that a narrow tile N covers a small M.
#[derive(Debug)]
pub struct Swapped<C>(PhantomData<C>);

/// The configuration `C` with an epilogue that takes a C and a D of any alignment.
#[derive(Debug)]
pub struct DirectStore<C>(PhantomData<C>);

/// An M×N×K tile. A [`TwoSm`] tile spans the pair of blocks.
#[derive(Debug)]
pub enum Tile<const M: u32, const N: u32, const K: u32> {}

/// A cluster of M×N blocks.
#[derive(Debug)]
pub enum Cluster<const M: u32, const N: u32> {}

/// A load pipeline of `N` stages.
#[derive(Debug)]
pub enum Stages<const N: u32> {}

/// The deepest load pipeline that fits in shared memory. On sm80, at most 4 stages.
#[derive(Debug)]
pub enum MaxStages {}

/// A type that names a [`Config`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kernel configuration",
    note = "write `Sm90<Pingpong, Tile<M, N, K>, Cluster<M, N>>` or \
            `Sm100<TwoSm, Tile<M, N, K>, Cluster<M, N>, Stages<N>>`, with a schedule of that architecture"
)]
pub trait TypedConfig: sealed::Sealed {
    /// The configuration as a value.
    const CONFIG: Config;
}

mod sealed {
    pub trait Sealed {}

    /// A marker for one of the schedules of `Arch`.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not a schedule of this architecture",
        note = "`Sm90` has `WarpSpecialized`, `Pingpong`, `Cooperative` and `Decode`; `Sm100` has `OneSm` and `TwoSm`"
    )]
    pub trait ScheduleOf<const ARCH: u32> {
        const SCHEDULE: crate::Schedule;
    }

    pub trait StageCount {
        const STAGES: Option<u32>;
    }
}

impl<const N: u32> sealed::StageCount for Stages<N> {
    const STAGES: Option<u32> = Some(N);
}

impl sealed::StageCount for MaxStages {
    const STAGES: Option<u32> = None;
}

macro_rules! architecture {
    ($arch:ident = $number:literal: $($schedule:ident),+) => {
        $(
            #[doc = concat!("[`Schedule::", stringify!($schedule), "`] as a type.")]
            #[derive(Debug)]
            pub enum $schedule {}

            impl sealed::ScheduleOf<$number> for $schedule {
                const SCHEDULE: Schedule = Schedule::$schedule;
            }
        )+

        impl<S, T, C, St> sealed::Sealed for $arch<S, T, C, St> {}

        impl<S, St, const M: u32, const N: u32, const K: u32, const CM: u32, const CN: u32>
            TypedConfig for $arch<S, Tile<M, N, K>, Cluster<CM, CN>, St>
        where
            S: sealed::ScheduleOf<$number>,
            St: sealed::StageCount,
        {
            const CONFIG: Config = Config {
                stages: St::STAGES,
                ..Config::new(S::SCHEDULE, M, N, K).with_cluster(CM, CN)
            };
        }
    };
}

architecture!(Sm90 = 90: WarpSpecialized, Pingpong, Cooperative, Decode);
architecture!(Sm100 = 100: OneSm, TwoSm);

impl<T, St, const LOAD_BYTES: u32> sealed::Sealed for Sm80<T, St, LOAD_BYTES> {}

impl<St: sealed::StageCount, const M: u32, const N: u32, const K: u32, const LOAD_BYTES: u32>
    TypedConfig for Sm80<Tile<M, N, K>, St, LOAD_BYTES>
{
    const CONFIG: Config = Config {
        stages: St::STAGES,
        ..Config::new(Schedule::Multistage, M, N, K).with_load_bytes(LOAD_BYTES)
    };
}

impl<T, St> sealed::Sealed for Sm120<T, St> {}

impl<St: sealed::StageCount, const M: u32, const N: u32, const K: u32> TypedConfig
    for Sm120<Tile<M, N, K>, St>
{
    const CONFIG: Config =
        Config { stages: St::STAGES, ..Config::new(Schedule::BlockScaled, M, N, K) };
}

impl<C> sealed::Sealed for DirectStore<C> {}

impl<C: TypedConfig> TypedConfig for DirectStore<C> {
    const CONFIG: Config = C::CONFIG.with_direct_store();
}

impl<C> sealed::Sealed for StreamK<C> {}

impl<C: TypedConfig> TypedConfig for StreamK<C> {
    const CONFIG: Config = C::CONFIG.with_stream_k();
}

impl<C> sealed::Sealed for Swapped<C> {}

impl<C: TypedConfig> TypedConfig for Swapped<C> {
    const CONFIG: Config = C::CONFIG.with_swap();
}

/// The reference 1-SM configuration. It is built in for f16.
pub type ReferenceOneSm = Sm100<OneSm, Tile<128, 128, 64>, Cluster<1, 1>, Stages<4>>;

/// The reference 2-SM configuration. It is built in for f16.
pub type ReferenceTwoSm = Sm100<TwoSm, Tile<256, 128, 64>, Cluster<2, 1>, Stages<4>>;
