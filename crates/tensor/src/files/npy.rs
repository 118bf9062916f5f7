//! NumPy's format for one array.

use std::io::{self, Write};

use super::{FormatError, stored_tensor, strided_tensor};
use crate::{DType, SharedBytes, Tensor, TensorView, byte_size, contiguous_strides};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own bound.
const LARGEST_RANK: usize = 64;

/// Such as `f4`. NumPy has no `bf16`.
fn type_code(dtype: DType) -> Option<String> {
    let letter = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    Some(format!("{letter}{}", dtype.size()))
}

struct Header<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl<'a> Header<'a> {
    /// The header is a Python literal. Only the flat form that a numeric array has is read, so
    /// no file can make the parser recurse.
    fn parse(text: &'a str) -> Option<Self> {
        let value = |key: &str| {
            let rest = text.split_once(key)?.1.strip_prefix(['\'', '"'])?;
            Some(rest.trim_start().strip_prefix(':')?.trim_start())
        };
        let descr = match value("descr")? {
            fields if fields.starts_with('[') => "a structured type",
            quoted => quoted.strip_prefix(['\'', '"'])?.split_once(['\'', '"'])?.0,
        };
        let fortran_order = match value("fortran_order")? {
            order if order.starts_with("True") => true,
            order if order.starts_with("False") => false,
            _ => return None,
        };
        let sizes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.trim();
        let shape = sizes.split_terminator(',').map(|size| size.trim().trim_end_matches('L'));
        let shape: Vec<usize> = shape.map(|size| size.parse().ok()).collect::<Option<_>>()?;
        (shape.len() <= LARGEST_RANK).then_some(Self { descr, fortran_order, shape })
    }

    /// The dtype, and whether it is big-endian.
    fn dtype(&self) -> Result<(DType, bool), FormatError> {
        let code = self.descr.trim_start_matches(['<', '>', '|', '=']);
        let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype).as_deref() == Some(code));
        let found = || match code {
            "O" => "an object array, which is never unpickled".to_owned(),
            _ => format!("{:?}", self.descr),
        };
        let expected = "an array of floats, integers or booleans";
        let dtype = dtype.ok_or_else(|| FormatError::unexpected(expected, found()))?;
        Ok((*dtype, self.descr.starts_with('>')))
    }
}

fn split(bytes: &SharedBytes) -> Option<(Header<'_>, SharedBytes)> {
    let (length, rest) = match bytes.strip_prefix(MAGIC)? {
        [1, 0, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, 0, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return None,
    };
    let (text, data) = rest.split_at_checked(length as usize)?;
    Some((Header::parse(str::from_utf8(text).ok()?)?, bytes.slice_ref(data)?))
}

pub(super) fn read(bytes: &SharedBytes) -> Result<Tensor, FormatError> {
    let (header, mut data) = split(bytes)
        .ok_or_else(|| FormatError::unexpected("an .npy header", "a damaged or truncated one"))?;
    let (dtype, big_endian) = header.dtype()?;
    // NumPy lets more arrays follow in the same file; reading only the first would lose them.
    TensorView::from_bytes(dtype, &header.shape, &data)?;
    if big_endian {
        let mut swapped = data.to_vec();
        swapped.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        data = SharedBytes::new(swapped);
    }
    if !header.fortran_order || byte_size(dtype, &header.shape)? == 0 {
        return Ok(stored_tensor(dtype, &header.shape, data)?);
    }
    let reversed: Vec<usize> = header.shape.iter().rev().copied().collect();
    let mut strides = contiguous_strides(&reversed);
    strides.reverse();
    strided_tensor(dtype, &header.shape, &data, 0, &strides)
}

pub(super) fn write(out: &mut impl Write, tensor: TensorView<'_>) -> io::Result<()> {
    let Some(code) = type_code(tensor.dtype()) else {
        return write(out, tensor.to_tensor().cast(DType::F32).view());
    };
    let sizes: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The data starts at a multiple of 64, after the magic, a version, a length and a newline.
    let prefix = MAGIC.len() + 4;
    let width = (prefix + text.len() + 1).next_multiple_of(64) - prefix - 1;
    let length = u16::try_from(width + 1).map_err(|_| io::Error::other("too many axes"))?;
    out.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes()].concat())?;
    out.write_all(format!("{text:width$}\n").as_bytes())?;
    out.write_all(tensor.bytes())
}
