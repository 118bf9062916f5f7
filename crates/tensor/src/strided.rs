//! Copying a strided array into row-major order.

/// The side of the square in which a transposition stays within the first-level cache.
const BLOCK: usize = 32;

/// The strides, in elements, of a row-major array.
pub fn contiguous_strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as isize);
    }
    strides
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: isize,
    to: usize,
}

/// Fills `target` with the elements of `source` at `offset + index . strides`, in row-major
/// order. Offset and strides count elements of `size` bytes. Returns `None`, having written
/// nothing, unless all of them lie in `source` and fill `target` exactly.
pub fn copy_strided(
    source: &[u8],
    size: usize,
    offset: usize,
    shape: &[usize],
    strides: &[isize],
    target: &mut [u8],
) -> Option<()> {
    if shape.contains(&0) {
        return target.is_empty().then_some(());
    }
    let mut axes: Vec<Axis> = Vec::with_capacity(shape.len());
    let (mut low, mut high) = (isize::try_from(offset).ok()?, offset as isize);
    let mut count = 1usize;
    for (&len, &from) in shape.iter().zip(strides).rev().filter(|(len, _)| **len > 1) {
        let reach = from.checked_mul(isize::try_from(len - 1).ok()?)?;
        (low, high) = (low.checked_add(reach.min(0))?, high.checked_add(reach.max(0))?);
        match axes.last_mut() {
            Some(inner) if inner.from.checked_mul(inner.len as isize) == Some(from) => {
                inner.len = inner.len.checked_mul(len)?;
            }
            _ => axes.push(Axis { len, from, to: count }),
        }
        count = count.checked_mul(len)?;
    }
    let inside = low >= 0 && (high as usize) < source.len().checked_div(size)?;
    if !inside || shape.len() != strides.len() || count.checked_mul(size)? != target.len() {
        return None;
    }
    // The source's contiguous axis goes next to the target's, so that the two are blocked together.
    if let Some(found) = axes.iter().skip(1).position(|axis| axis.from == 1) {
        axes.swap(1, found + 1);
    }
    axes.resize(axes.len().max(2), Axis { len: 1, from: 1, to: 1 });
    let offset = offset as isize;
    match size {
        1 => copy::<1>(source.as_chunks().0, offset, &axes, target.as_chunks_mut().0),
        2 => copy::<2>(source.as_chunks().0, offset, &axes, target.as_chunks_mut().0),
        4 => copy::<4>(source.as_chunks().0, offset, &axes, target.as_chunks_mut().0),
        8 => copy::<8>(source.as_chunks().0, offset, &axes, target.as_chunks_mut().0),
        _ => return None,
    }
    Some(())
}

/// `axes` are innermost first.
fn copy<const N: usize>(source: &[[u8; N]], start: isize, axes: &[Axis], target: &mut [[u8; N]]) {
    match axes {
        [columns, rows] if columns.from == 1 => {
            for row in 0..rows.len {
                let from = (start + row as isize * rows.from) as usize;
                target[row * rows.to..][..columns.len]
                    .copy_from_slice(&source[from..][..columns.len]);
            }
        }
        [columns, rows] => {
            for first_row in (0..rows.len).step_by(BLOCK) {
                for first_column in (0..columns.len).step_by(BLOCK) {
                    let width = BLOCK.min(columns.len - first_column);
                    for row in first_row..rows.len.min(first_row + BLOCK) {
                        let mut from =
                            start + row as isize * rows.from + first_column as isize * columns.from;
                        for element in &mut target[row * rows.to + first_column..][..width] {
                            *element = source[from as usize];
                            from = from.wrapping_add(columns.from);
                        }
                    }
                }
            }
        }
        [inner @ .., outer] => {
            for index in 0..outer.len {
                let start = start + index as isize * outer.from;
                copy(source, start, inner, &mut target[index * outer.to..]);
            }
        }
        [] => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(offset: usize, shape: &[usize], strides: &[isize]) -> Option<Vec<u8>> {
        let source: Vec<u8> = (0..24).collect();
        let mut target = vec![0; shape.iter().product()];
        copy_strided(&source, 1, offset, shape, strides, &mut target).map(|()| target)
    }

    #[test]
    fn follows_any_strides() {
        assert_eq!(copied(0, &[3, 2], &[1, 3]).unwrap(), [0, 3, 1, 4, 2, 5]);
        assert_eq!(copied(5, &[2, 2], &[0, -2]).unwrap(), [5, 3, 5, 3]);
        assert_eq!(copied(0, &[2, 2, 2], &[1, 12, 4]).unwrap(), [0, 4, 12, 16, 1, 5, 13, 17]);
        assert_eq!(copied(7, &[], &[]).unwrap(), [7]);
    }

    #[test]
    fn refuses_elements_outside_the_source() {
        assert_eq!(copied(0, &[3], &[12]), None);
        assert_eq!(copied(1, &[3], &[-1]), None);
    }
}
