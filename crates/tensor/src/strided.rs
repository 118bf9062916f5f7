//! Copying a strided array into row-major order.

/// The side of the square in which a transposition stays within the first-level cache.
const BLOCK: usize = 32;

/// The side of the square that is transposed in registers.
const SQUARE: usize = 4;

/// The columns that such squares fill before they go on to the next rows.
const STRIP: usize = 64;

type Square<const N: usize> = [[[u8; N]; SQUARE]; SQUARE];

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
        [columns, rows] if rows.from == 1 && rows.len.min(columns.len) >= SQUARE => {
            // The last square of a row or a column overlaps the one before it.
            let corners = |from, to, len: usize| {
                (from..len.min(to)).step_by(SQUARE).map(move |at: usize| at.min(len - SQUARE))
            };
            for first_column in (0..columns.len).step_by(STRIP) {
                for row in corners(0, rows.len, rows.len) {
                    for column in corners(first_column, first_column + STRIP, columns.len) {
                        let square = std::array::from_fn(|i| {
                            let from = start + row as isize + (column + i) as isize * columns.from;
                            source[from as usize..][..SQUARE].as_chunks().0[0]
                        });
                        for (i, line) in transposed(square).iter().enumerate() {
                            target[(row + i) * rows.to + column..][..SQUARE].copy_from_slice(line);
                        }
                    }
                }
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

#[inline(always)]
#[allow(unsafe_code)]
fn transposed<const N: usize>(mut square: Square<N>) -> Square<N> {
    // Left to itself, the compiler moves these one by one, at half the speed.
    #[cfg(target_arch = "x86_64")]
    if N == 4 {
        let bytes = square.as_flattened_mut().as_flattened_mut();
        let mut lines = bytemuck::pod_read_unaligned(bytes);
        let [a, b, c, d]: &mut [_; SQUARE] = &mut lines;
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(a, b, c, d) };
        bytes.copy_from_slice(bytemuck::bytes_of(&lines));
        return square;
    }
    for (i, j) in (0..SQUARE).flat_map(|i| (0..i).map(move |j| (i, j))) {
        (square[i][j], square[j][i]) = (square[j][i], square[i][j]);
    }
    square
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
    fn transposes_every_size_of_element_and_of_matrix() {
        let source: Vec<u8> = (0..70 * 9 * 8).map(|index| (index % 251) as u8).collect();
        for (size, rows, columns) in [1, 2, 4, 8].into_iter().flat_map(|size| {
            [(3, 5), (4, 4), (5, 65), (9, 70), (8, 7)].map(|(rows, columns)| (size, rows, columns))
        }) {
            let mut target = vec![0; rows * columns * size];
            copy_strided(&source, size, 0, &[rows, columns], &[1, 9], &mut target).unwrap();
            let element = |at: usize| &source[(at / columns + at % columns * 9) * size..][..size];
            assert_eq!(target, (0..rows * columns).flat_map(element).copied().collect::<Vec<_>>());
        }
    }

    #[test]
    fn refuses_elements_outside_the_source() {
        assert_eq!(copied(0, &[3], &[12]), None);
        assert_eq!(copied(1, &[3], &[-1]), None);
    }
}
