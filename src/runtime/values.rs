//! The arguments of a user's C++, with their types erased.

use std::array::from_fn;

use cudarc::driver::SyncOnDrop;

use super::queue::Queue;
use crate::matrix::{Readable, Writable};
use crate::{Operand, Result};

/// How many words `CustomArguments` has.
const MAX_VALUES: usize = 12;

pub enum Value<'a> {
    Bits(u64),
    Read(&'a dyn Readable),
    Written(&'a mut dyn Writable),
}

pub struct Values<'a>(pub(crate) [Value<'a>; MAX_VALUES]);

impl Values<'_> {
    /// A word for each value, and guards that must live until the kernel is enqueued.
    pub(crate) fn place<'s>(
        &'s mut self,
        queue: Queue<'s>,
    ) -> Result<([u64; MAX_VALUES], [SyncOnDrop<'s>; MAX_VALUES])> {
        let (mut words, mut guards) = ([0; _], from_fn(|_| SyncOnDrop::Record(None)));
        for (index, value) in self.0.iter_mut().enumerate() {
            (words[index], guards[index]) = match value {
                Value::Bits(bits) => (*bits, SyncOnDrop::Record(None)),
                Value::Read(buffer) => queue.read(Operand::Argument(index), *buffer)?,
                Value::Written(buffer) => queue.write(Operand::Argument(index), *buffer)?,
            };
        }
        Ok((words, guards))
    }
}
