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
            Err(_) => Self::parse_any(text),
        }
    }

    fn parse_any(text: &str) -> Option<Self> {
        let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let push = |value: i128, c: char| value.checked_mul(10)?.checked_add(c.to_digit(10)?.into());
        let digits = whole.chars().chain(fraction.chars()).try_fold(0, push)?;
        let exponent =
            i32::from(exponent.parse::<i16>().ok()?).checked_sub(fraction.len().try_into().ok()?)?;
        Some(Self::new(sign * digits, exponent))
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
