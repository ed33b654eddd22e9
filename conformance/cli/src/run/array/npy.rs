//! NumPy's `.npy` files.

use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use twinhal::Result;

use super::element::ELEMENTS;
use super::{Array, Layout, invalid};

/// A plain array's header has two. The parser takes exponential time for those that are nested.
const MAX_BRACKETS: usize = 8;
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// Converts an array that is big-endian or in Fortran's order.
pub(super) fn decode(mut file: Vec<u8>) -> Result<Array> {
    let mut data = check_header(&file)?;
    let header = NpyHeader::from_reader(&mut data).map_err(invalid)?;
    let DType::Plain(code) = header.dtype() else { return Err(structured()) };
    let element = ELEMENTS.iter().find(|it| it.numpy == Some(&code.to_string()[1..]));
    let element =
        element.ok_or_else(|| invalid(format!("its type `{code}` is not a real number")))?;
    let layout = Layout::new(element, header.shape().iter().map(|&len| len as usize).collect())?;
    if data.len() != layout.bytes() {
        let (found, needed) = (data.len(), layout.bytes());
        return Err(invalid(format!("it has {found} bytes of data, and {layout} takes {needed}")));
    }
    file.drain(..file.len() - layout.bytes());
    if code.endianness() == Endianness::Big {
        file.chunks_exact_mut(element.size).for_each(<[u8]>::reverse);
    }
    let bytes = if header.order() == Order::Fortran { row_major(&layout, &file) } else { file };
    Ok(Array { layout: Some(layout), bytes })
}

/// Gives `file` back if its header is safe to parse.
fn check_header(file: &[u8]) -> Result<&[u8]> {
    let (len, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err(invalid("it is not a .npy file").with_help("give raw bytes another name")),
    };
    let header = rest.get(..len as usize).filter(|header| header.len() <= MAX_HEADER_BYTES);
    let header = header.ok_or_else(|| invalid("its header is cut short, or too long"))?;
    let brackets = header.iter().filter(|byte| b"([{".contains(byte)).count();
    if brackets > MAX_BRACKETS { Err(structured()) } else { Ok(file) }
}

fn structured() -> twinhal::Error {
    invalid("its elements are structs").with_help("save `array.view('u1')` for their bytes")
}

fn row_major(layout: &Layout, column_major: &[u8]) -> Vec<u8> {
    let (size, mut bytes) = (layout.element.size, Vec::with_capacity(column_major.len()));
    for mut index in 0..column_major.len() / size {
        let mut from = 0;
        for &len in layout.shape.iter().rev() {
            (from, index) = (from * len + index % len, index / len);
        }
        bytes.extend(&column_major[from * size..][..size]);
    }
    bytes
}

/// What comes before the elements.
pub(super) fn header(layout: &Layout) -> Result<Vec<u8>> {
    let Layout { element, shape } = layout;
    let lacking =
        || invalid(format!("NumPy has no `{}`", element.name)).with_help("use a .safetensors file");
    let order = if element.size == 1 { '|' } else { '<' };
    let code = format!("{order}{}", element.numpy.ok_or_else(lacking)?);
    let options = WriteOptions::new_header_only()
        .dtype(DType::new_scalar(code.parse().map_err(invalid)?))
        .shape(&Vec::from_iter(shape.iter().map(|&len| len as u64)));
    options.writer(Vec::new()).write_header_only().map_err(invalid)
}
