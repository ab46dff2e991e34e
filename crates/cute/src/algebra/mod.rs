//! The algebra of layouts. Divides and products are built from composition and complement.

mod by_mode;
mod coalesce;
mod complement;
mod composition;
mod divide;
mod inverse;
mod product;
