//! Values of a fixed width.

use arrow_buffer::{ArrowNativeType, MutableBuffer, ToByteSlice};
use arrow_schema::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Misfit;
use crate::number::Decimal;
use crate::time::Times;

/// The bytes that a value of this type takes, if [`push`] can read it. A boolean takes one for now.
pub(crate) fn width(kind: &DataType) -> Option<usize> {
    use DataType as T;
    match kind {
        T::Boolean => Some(1),
        T::FixedSizeBinary(width) => usize::try_from(*width).ok(),
        T::Float32 | T::Float64 | T::Decimal128(..) | T::Date32 => kind.primitive_width(),
        T::Time32(_) | T::Time64(_) | T::Timestamp(..) => kind.primitive_width(),
        _ => kind.primitive_width().filter(|_| kind.is_integer()),
    }
}

/// Appends the value that `text` spells, unless the type would change it.
#[inline]
pub(crate) fn push(kind: &DataType, text: &str, times: &Times, to: &mut MutableBuffer) -> Result<(), Misfit> {
    use DataType as T;
    match kind {
        T::Int64 => to.push(integer::<i64>(text)?),
        T::Int32 => to.push(integer::<i32>(text)?),
        T::Int16 => to.push(integer::<i16>(text)?),
        T::Int8 => to.push(integer::<i8>(text)?),
        T::UInt64 => to.push(integer::<u64>(text)?),
        T::UInt32 => to.push(integer::<u32>(text)?),
        T::UInt16 => to.push(integer::<u16>(text)?),
        T::UInt8 => to.push(integer::<u8>(text)?),
        T::Float64 => to.push(float::<f64>(text)?),
        T::Float32 => to.push(float::<f32>(text)?),
        T::Boolean => to.push(u8::from(boolean(text)?)),
        T::Decimal128(precision, scale) => to.push(decimal(text, *precision, *scale)?),
        T::Timestamp(unit, zone) => to.push(times.timestamp(text, *unit, zone.is_some())?),
        T::Date32 => to.push(Times::date(text)?),
        T::Time32(unit) => to.push(times.time_of_day(text, *unit)? as i32),
        T::Time64(unit) => to.push(times.time_of_day(text, *unit)?),
        _ => to.extend_from_slice(fixed(text, width(kind))?.to_byte_slice()),
    }
    Ok(())
}

#[inline]
fn integer<T: TryFrom<i128>>(text: &str) -> Result<T, Misfit> {
    let value = Decimal::parse(text).and_then(|number| number.exactly(0)?.try_into().ok());
    value.ok_or_else(|| Misfit::new("is not a whole number that its column can hold"))
}

/// The nearest value. One that overflows, or vanishes to zero, is not near.
#[inline]
fn float<T: std::str::FromStr + Into<f64> + ArrowNativeType>(text: &str) -> Result<T, Misfit> {
    let is_near = |value: &T| {
        let value: f64 = (*value).into();
        let mut mantissa = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
        (value.is_finite() && value != 0.0) || !mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    };
    text.parse().ok().filter(is_near).ok_or_else(|| Misfit::new("is not a number that its column can hold"))
}

fn boolean(text: &str) -> Result<bool, Misfit> {
    match text {
        _ if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
        _ if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(Misfit::new("is neither true nor false")),
    }
}

fn decimal(text: &str, precision: u8, scale: i8) -> Result<i128, Misfit> {
    let fits =
        |value: &i128| 10_u128.checked_pow(precision.into()).is_some_and(|end| value.unsigned_abs() < end);
    let value = Decimal::parse(text).and_then(|number| number.exactly(scale.into())).filter(fits);
    value.ok_or_else(|| Misfit::new("is not a number within its column's precision and scale"))
}

fn fixed(text: &str, width: Option<usize>) -> Result<Vec<u8>, Misfit> {
    let uuid = uuid::Uuid::try_parse(text).ok().filter(|_| width == Some(16));
    let bytes = uuid.map(|uuid| uuid.as_bytes().to_vec()).or_else(|| binary(text).ok());
    let misfit = || Misfit::new("is neither a UUID nor base64 of its column's length");
    bytes.filter(|bytes| Some(bytes.len()) == width).ok_or_else(misfit)
}

pub(crate) fn binary(text: &str) -> Result<Vec<u8>, Misfit> {
    BASE64_STANDARD.decode(text).map_err(|_| Misfit::new("is not base64, which a binary column takes"))
}
