//! Numbers whose sum is exact, so that it is the same in any order.

use std::fmt;

use serde::{Deserialize, Serialize};

const PLACES: u32 = 12;
const ONE: u128 = 10_u128.pow(PLACES);

/// A number with twelve decimal places, below about 10^26.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Decimal(i128);

impl Decimal {
    /// Reads a number such as `-12.5` or `1e6`, rounding further places half away from zero.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
        let digits = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let mut digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let kept = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + i64::from(PLACES);
        let mut units = 0_i128;
        for _ in 0..kept {
            units = units.checked_mul(10)?.checked_add(i128::from(digits.next().unwrap_or(b'0') - b'0'))?;
        }
        let units = units.checked_add(i128::from(kept >= 0 && digits.next() >= Some(b'5')))?;
        Some(Self(if number.starts_with('-') { -units } else { units }))
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, units) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}", units / ONE)?;
        match units % ONE {
            0 => Ok(()),
            fraction => write!(f, ".{}", format!("{fraction:012}").trim_end_matches('0')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decimal;

    #[test]
    fn numbers_are_read_exactly() {
        let shown = |text| Decimal::parse(text).map_or("no".to_owned(), |number| number.to_string());
        let cases = [
            ("0", "0"),
            ("-0.10", "-0.1"),
            (" +7 ", "7"),
            ("1.5E3", "1500"),
            ("25e-3", "0.025"),
            ("9007199254740993", "9007199254740993"),
            ("0.0000000000005", "0.000000000001"),
            ("9e-14", "0"),
            ("1e27", "no"),
            ("1e99999", "no"),
            ("NaN", "no"),
            ("1,5", "no"),
            ("-", "no"),
            ("", "no"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(shown(text), expected, "{text}"));
    }
}
