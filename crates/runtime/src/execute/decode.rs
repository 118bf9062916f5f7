//! Decodes weights for a reader that is no microkernel.

use pellucid_schedule::Decode;
use pellucid_tensor::{DType, TensorView};
use smallvec::SmallVec;

use super::machine::Machine;
use crate::error::Error;

/// Weights are decoded this many at a time, since their buffer need not be aligned.
const CHUNK: usize = 1024;

pub fn decode(machine: &Machine<'_, '_>, step: &Decode) -> Result<(), Error> {
    // SAFETY: they are the operands of the running step.
    let operands: Vec<_> = step.operands.iter().map(|x| unsafe { machine.operand(x) }).collect();
    let views = operands
        .iter()
        .map(|x| TensorView::from_bytes(x.dtype, &x.shape, x.in_place().unwrap_or_default()));
    let views: SmallVec<[_; 4]> = views.collect::<Result<_, _>>().map_err(Error::internal)?;

    let (mut to, mut chunk) = (machine.space.address::<f32>(step.to), [0.0; CHUNK]);
    let mut write = |start: usize, len: usize| {
        for done in (0..len).step_by(CHUNK) {
            let weights = &mut chunk[..CHUNK.min(len - done)];
            step.encoding.decode(&views, start + done, weights);
            // SAFETY: the buffer was allocated for all that this step writes.
            unsafe {
                to.cast::<u8>().copy_from(weights.as_ptr().cast(), size_of_val(weights));
                to = to.add(weights.len());
            }
        }
    };
    let Some(indices) = &step.rows else {
        write(0, step.encoding.count());
        return Ok(());
    };
    // SAFETY: as above.
    let indices = machine.to_tensor(&unsafe { machine.operand(indices) })?.cast(DType::I64);
    let rows = step.encoding.shape[0];
    for &index in indices.elements::<i64>().map_err(Error::internal)?.iter() {
        let row = row_at(index, rows)
            .ok_or_else(|| machine.index_error(step.handle, index, rows as i64))?;
        let len = step.encoding.count() / rows;
        write(row * len, len);
    }
    Ok(())
}

/// The row that an index picks. A negative one counts from the end.
pub fn row_at(index: i64, rows: usize) -> Option<usize> {
    let row =
        if index < 0 { rows.checked_sub(index.unsigned_abs() as usize)? } else { index as usize };
    (row < rows).then_some(row)
}
