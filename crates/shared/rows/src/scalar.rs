//! Values of a fixed width.

use std::io::Write;

use arrow_buffer::{ArrowNativeType, MutableBuffer, ToByteSlice};
use arrow_schema::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_json::Decimal;

use crate::Misfit;
use crate::time::{Clock, Times};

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
#[inline(always)]
pub(crate) fn push(
    kind: &DataType,
    clock: Clock,
    text: &str,
    times: &mut Times,
    to: &mut MutableBuffer,
) -> Result<(), Misfit> {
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
        T::Decimal128(precision, scale) => to.push(decimal(Decimal::parse(text), *precision, *scale)?),
        T::Timestamp(..) => to.push(times.timestamp(text, clock)?),
        T::Date32 => to.push(times.date(text)?),
        T::Time32(_) => to.push(times.time_of_day(text, clock)? as i32),
        T::Time64(_) => to.push(times.time_of_day(text, clock)?),
        _ => match (kind, uuid::Uuid::try_parse(text)) {
            (T::FixedSizeBinary(16), Ok(uuid)) => to.extend_from_slice(uuid.as_bytes()),
            _ => to.extend_from_slice(fixed(text, width(kind))?.to_byte_slice()),
        },
    }
    Ok(())
}

#[inline]
fn integer<T: TryFrom<i128>>(text: &str) -> Result<T, Misfit> {
    let whole = text.parse::<i64>().map(i128::from).ok().or_else(|| Decimal::parse(text)?.exactly(0));
    let value = whole.and_then(|whole| whole.try_into().ok());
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

/// The double that gives a JSON number back digit for digit, as that of `0.1` does when it is printed.
#[inline]
pub(crate) fn exact_double(number: &str) -> Option<f64> {
    let value: f64 = number.parse().ok()?;
    // Any 15 digits survive a double.
    if number.len() <= 15 && value.is_normal() {
        return Some(value);
    }
    // Beyond 2^53 a whole number can print as it was written, and yet be another.
    let is_safe = value.abs() <= (1_u64 << 53) as f64 || number.contains(['.', 'e', 'E']);
    (is_safe && prints_as(value, number)).then_some(value)
}

/// The float that is the same number as that double. Once its column is widened, the float nearest to `0.1`
/// would be read as `0.10000000149`.
pub(crate) fn exact_float(number: &str) -> Option<f32> {
    let value = exact_double(number)?;
    (f64::from(value as f32) == value).then_some(value as f32)
}

fn prints_as(value: f64, number: &str) -> bool {
    let mut shortest = std::io::Cursor::new([0; 32]);
    let printed = write!(shortest, "{value:e}").ok().and_then(|()| {
        Decimal::parse(str::from_utf8(&shortest.get_ref()[..shortest.position() as usize]).ok()?)
    });
    printed.zip(Decimal::parse(number)).is_some_and(|(printed, written)| written.equals(printed))
}

fn boolean(text: &str) -> Result<bool, Misfit> {
    match text {
        _ if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
        _ if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(Misfit::new("is neither true nor false")),
    }
}

pub(crate) fn decimal(number: Option<Decimal>, precision: u8, scale: i8) -> Result<i128, Misfit> {
    let fits =
        |value: &i128| 10_u128.checked_pow(precision.into()).is_some_and(|end| value.unsigned_abs() < end);
    let value = number.and_then(|number| number.exactly(scale.into())).filter(fits);
    value.ok_or_else(|| Misfit::new("is not a number within its column's precision and scale"))
}

fn fixed(text: &str, width: Option<usize>) -> Result<Vec<u8>, Misfit> {
    let misfit = || Misfit::new("is neither a UUID nor base64 of its column's length");
    binary(text).ok().filter(|bytes| Some(bytes.len()) == width).ok_or_else(misfit)
}

pub(crate) fn binary(text: &str) -> Result<Vec<u8>, Misfit> {
    BASE64_STANDARD.decode(text).map_err(|_| Misfit::new("is not base64, which a binary column takes"))
}
