//! Finding a kernel by its name.

use crate::attention::{AttentionSpec, HEAD_SIZES, Role};
use crate::packing::Packing;
use crate::{
    DataType, GatherSpec, Instantiation, KernelSpec, NormSpec, Order, PackSpec, Pass,
    QuantizerSpec, RoutingSpec, Scaling, Signature,
};

/// More than any kernel's name has.
const MOST_BYTES: usize = 256;

/// A kernel whose name says all there is to know of it. A user's C++ is not one.
pub trait Named: Instantiation {
    /// The kernels that may be called `name`. It may give others too, such as all of its kind.
    fn candidates(name: &str) -> impl IntoIterator<Item = Self>;

    /// The kernel that is called exactly `name`.
    fn named(name: &str) -> Option<Self> {
        if name.len() > MOST_BYTES {
            return None;
        }
        Self::candidates(name).into_iter().find(|spec| spec.to_string() == name)
    }
}

impl Named for KernelSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        name.match_indices('_').filter_map(|(at, _)| {
            Self::new(read_signature(&name[at + 1..])?, name[..at].parse().ok()?).ok()
        })
    }
}

impl Named for QuantizerSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        use Pass::*;
        last_types(name).into_iter().flat_map(|[input, value]| {
            [Largest, Tensor, Nvfp4, Mx, Groups, Blocks, Rows].map(|pass| Self {
                input,
                value,
                pass,
            })
        })
    }
}

impl Named for AttentionSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        use Role::*;
        last_types(name).into_iter().flat_map(|[element, cache]| {
            let sizes =
                move |role| HEAD_SIZES.map(|head_size| Self { role, element, cache, head_size });
            [Sm90Prefill, Prefill, Decode, Merge, Append, Check].into_iter().flat_map(sizes)
        })
    }
}

impl Named for NormSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        let plain = name.rsplit('_').next().and_then(read_type).map(|element| (element, None));
        let quantizing = QuantizerSpec::candidates(name).into_iter();
        let all = quantizing.map(|spec| (spec.input, Some((spec.value, spec.pass)))).chain(plain);
        all.flat_map(|(element, quantized)| {
            Self::COLUMNS.map(|columns| Self { element, columns, quantized })
        })
    }
}

impl Named for RoutingSpec {
    fn candidates(name: &str) -> impl IntoIterator<Item = Self> {
        name.rsplit('_').next().and_then(read_type).into_iter().flat_map(Self::all)
    }
}

impl Named for PackSpec {
    fn candidates(_: &str) -> impl IntoIterator<Item = Self> {
        [Self]
    }
}

impl Named for GatherSpec {
    fn candidates(_: &str) -> impl IntoIterator<Item = Self> {
        [Self]
    }
}

/// Reads what [`write_signature`](crate::name::write_signature) writes, and skips unknown options.
pub(crate) fn read_signature(text: &str) -> Option<Signature> {
    let words = Vec::from_iter(text.split('_'));
    let at = words.iter().position(|word| read_orders(word).is_some())?;
    let ([a, b @ .., d], [orders, options @ ..]) = words.split_at(at) else { return None };
    let (plain, b) = (Signature::new(read_type(a)?, read_type(d)?), b.join("_"));
    let typed = match read_type(&b) {
        Some(b) => plain.with_b(b),
        None => plain.with_packing(Packing::all().find(|packing| packing.to_string() == b)?),
    };
    let (has, [a_order, b_order, d_order]) = (|word| options.contains(&word), read_orders(orders)?);
    let scaling = Scaling::ALL.iter().copied().find(|scaling| has(scaling.name()));
    Some(Signature {
        a_order,
        b_order,
        d_order,
        scaling: scaling.unwrap_or(Scaling::Unscaled),
        fast_accumulation: has("fast"),
        source: has("source"),
        gated: has("gated"),
        grouped: has("grouped"),
        ..typed
    })
}

fn read_orders(word: &str) -> Option<[Order; 3]> {
    let order = |letter| match letter {
        'r' => Some(Order::RowMajor),
        'c' => Some(Order::ColMajor),
        _ => None,
    };
    word.chars().map(order).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn read_type(word: &str) -> Option<DataType> {
    DataType::ALL.iter().copied().find(|known| known.name() == word)
}

/// The two types with which a name ends.
fn last_types(name: &str) -> Option<[DataType; 2]> {
    let mut types = name.rsplit('_').map(read_type);
    let last = types.next()??;
    Some([types.next()??, last])
}
