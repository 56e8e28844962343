//! Exact decimal arithmetic on numbers as they are written.

/// A number as `digits` times ten to the power of `exponent`.
#[derive(Debug, Clone, Copy)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    /// The number `digits` times ten to the power of `exponent`.
    #[inline]
    pub fn new(digits: i128, exponent: i32) -> Self {
        Self { digits, exponent }
    }

    /// `None` if it is no number or has more than 38 significant digits.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        match text.parse::<i64>() {
            Ok(whole) => Some(Self::new(whole.into(), 0)),
            Err(_) => Self::parse_to(text, i32::MAX),
        }
    }

    /// Like [`Self::parse`], but digits beyond `places` decimal places are rounded half away from zero.
    pub fn parse_to(text: &str, places: i32) -> Option<Self> {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        // The power of ten that the next digit stands for.
        let mut power = i64::from(exponent.parse::<i16>().ok()?) + whole.len() as i64 - 1;
        let lowest_kept = -i64::from(places);
        let mut digits = 0_i128;
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = char::from(byte).to_digit(10)?;
            if power >= lowest_kept {
                digits = digits.checked_mul(10)?.checked_add(digit.into())?;
            } else if power == lowest_kept - 1 && digit >= 5 {
                digits = digits.checked_add(1)?;
            }
            power -= 1;
        }
        Some(Self::new(sign * digits, (power + 1).max(lowest_kept).try_into().ok()?))
    }

    /// The number times ten to the power of `shift`, rounded down, and whether that is exact.
    #[inline]
    pub fn shifted(self, shift: i32) -> Option<(i128, bool)> {
        let power = self.exponent.checked_add(shift)?;
        if power == 0 || self.digits == 0 {
            return Some((self.digits, true));
        }
        // Times in milliseconds come this way, and a checked product of 128 bits is slow.
        if let (Ok(digits), 1..=18) = (i64::try_from(self.digits), power) {
            return Some((i128::from(digits) * i128::from(10_i64.pow(power as u32)), true));
        }
        let factor = 10_i128.checked_pow(power.unsigned_abs())?;
        if power > 0 {
            return Some((self.digits.checked_mul(factor)?, true));
        }
        Some((self.digits.div_euclid(factor), self.digits % factor == 0))
    }

    /// Like [`Self::shifted`], if nothing is cut off.
    #[inline]
    pub fn exactly(self, shift: i32) -> Option<i128> {
        self.shifted(shift).and_then(|(value, exact)| exact.then_some(value))
    }

    /// Whether the two are one number, as `1.50` and `15e-1` are.
    pub fn equals(self, other: Self) -> bool {
        self.exactly(-other.exponent) == Some(other.digits)
    }
}
