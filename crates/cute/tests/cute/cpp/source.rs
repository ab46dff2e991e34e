//! Operands as C++ expressions. Every integer is static, so that CuTe simplifies and checks all it can.

use cutlass_rs_cute::{IntTuple, Layout, Swizzle, SwizzledLayout};

use crate::generate::Operand;

pub trait Cpp {
    fn cpp(&self) -> String;
}

impl Cpp for i64 {
    fn cpp(&self) -> String {
        format!("Int<{self}>{{}}")
    }
}

impl<T: Cpp> Cpp for Vec<T> {
    fn cpp(&self) -> String {
        format!("cute::make_tuple({})", self.iter().map(T::cpp).collect::<Vec<_>>().join(", "))
    }
}

impl Cpp for IntTuple {
    fn cpp(&self) -> String {
        self.as_int().map_or_else(|| self.modes().collect::<Vec<_>>().cpp(), |value| value.cpp())
    }
}

impl Cpp for Layout {
    fn cpp(&self) -> String {
        format!("make_layout({}, {})", self.shape().cpp(), self.stride().cpp())
    }
}

impl Cpp for Operand {
    fn cpp(&self) -> String {
        match self {
            Self::Integer(value) => value.cpp(),
            Self::Layout(layout) => layout.cpp(),
            Self::Underscore => "_".to_owned(),
            Self::Tuple(modes) => modes.cpp(),
        }
    }
}

impl Cpp for Swizzle {
    fn cpp(&self) -> String {
        format!("Swizzle<{},{},{}>{{}}", self.bits(), self.base(), self.shift())
    }
}

impl Cpp for SwizzledLayout {
    fn cpp(&self) -> String {
        let (swizzle, offset, layout) = (self.swizzle(), self.offset(), self.layout());
        format!("composition({}, {}, {})", swizzle.cpp(), offset.cpp(), layout.cpp())
    }
}
