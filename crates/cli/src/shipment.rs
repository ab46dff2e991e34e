//! Every builder that the candle adapter uses for a model.

use std::path::Path;

use cutlass_rs::attention::Attention;
use cutlass_rs::config::Target;
use cutlass_rs::{Gated, Plain, Result, RmsNorm, Router, SixteenBit, WithSource};

use crate::model::Model;
use crate::product::{Epilogue, Product};

type Ship<'a> = Box<dyn FnOnce(&Path) -> Result<()> + Send + 'a>;

/// What one builder precompiles for one target.
pub struct Shipment<'a> {
    pub label: String,
    /// Their names, if the builder tells them.
    pub kernels: Vec<String>,
    pub ship: Ship<'a>,
}

impl<'a> Shipment<'a> {
    pub fn new(
        what: &str,
        target: Target,
        ship: impl FnOnce(&Path) -> Result<()> + Send + 'a,
    ) -> Self {
        Self { label: format!("{what} for {target}"), kernels: Vec::new(), ship: Box::new(ship) }
    }
}

/// Makes the [`Shipment`] of a builder. Builders share `precompile`, but no trait.
macro_rules! shipment {
    ($what:expr, $target:ident, $builder:expr) => {{
        let builder = $builder;
        Shipment::new($what, $target, move |folder| builder.precompile($target, folder))
    }};
}

pub fn of_model<T: SixteenBit>(
    model: &Model,
    products: Vec<Product>,
    has_fp8_cache: bool,
    target: Target,
) -> Result<Vec<Shipment<'static>>> {
    let (mut shipments, mut formats) = (Vec::new(), Vec::new());
    for product in &products {
        shipments.push(match product.epilogue {
            Epilogue::Plain => of_product::<T, Plain>(product, target),
            Epilogue::Residual => of_product::<T, WithSource>(product, target),
            Epilogue::Gated => of_product::<T, Gated>(product, target),
        }?);
        if !formats.contains(&product.format) {
            formats.push(product.format);
        }
    }
    let attention = Attention::builder::<T>(model.head_size);
    shipments.push(match has_fp8_cache {
        true => shipment!("attention over FP8", target, attention.fp8_cache()),
        false => shipment!("attention", target, attention),
    });
    shipments.push(shipment!("norm", target, RmsNorm::builder::<T>()));
    for format in formats.into_iter().filter(|format| format.quantizes_activations()) {
        let norm = RmsNorm::builder::<T>().feeding(format);
        shipments.push(shipment!(&format!("norm into {format}"), target, norm));
    }
    if products.iter().any(|product| product.is_grouped) {
        shipments.push(shipment!("router", target, Router::builder::<T>()));
    }
    Ok(shipments)
}

fn of_product<T: SixteenBit, E: cutlass_rs::Epilogue>(
    product: &Product,
    target: Target,
) -> Result<Shipment<'static>> {
    let (label, builder) = (&product.name::<T>(), product.builder::<T, E>());
    let (kernels, shipment) = if product.is_grouped {
        let builder = builder.grouped();
        (builder.kernels(target)?, shipment!(label, target, builder))
    } else {
        (builder.kernels(target)?, shipment!(label, target, builder))
    };
    Ok(Shipment { kernels: kernels.iter().map(ToString::to_string).collect(), ..shipment })
}
