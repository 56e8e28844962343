//! Numbers whose sum is exact, so that it is the same in any order.

use std::fmt;

use serde::{Deserialize, Serialize};
use tailrace_json::Decimal;

const PLACES: i32 = 12;
const ONE: u128 = 10_u128.pow(PLACES as u32);

/// A number with twelve decimal places, below about 10^26.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fixed(i128);

impl Fixed {
    /// Reads a number such as `-12.5` or `1e6`, rounding further places half away from zero.
    pub fn parse(text: &str) -> Option<Self> {
        Decimal::parse_to(text.trim(), PLACES)?.exactly(PLACES).map(Self)
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }
}

impl fmt::Display for Fixed {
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
    use super::Fixed;

    #[test]
    fn numbers_are_read_exactly() {
        let shown = |text| Fixed::parse(text).map_or("no".to_owned(), |number| number.to_string());
        let cases = [
            ("0", "0"),
            ("-0.10", "-0.1"),
            (" +7 ", "7"),
            ("1.5E3", "1500"),
            ("25e-3", "0.025"),
            ("9007199254740993", "9007199254740993"),
            ("0.0000000000005", "0.000000000001"),
            ("9e-14", "0"),
            ("-5e-13", "-0.000000000001"),
            ("0.9999999999995", "1"),
            ("0.1000000000000000055511151231257827021181583404541015625", "0.1"),
            ("99999999999999999999999999.9999999999994", "99999999999999999999999999.999999999999"),
            ("+.5", "0.5"),
            ("0e30000", "0"),
            ("1.00000000000000x", "no"),
            ("+-1", "no"),
            ("1e27", "no"),
            ("1e99999", "no"),
            ("NaN", "no"),
            ("1,5", "no"),
            ("-", "no"),
            ("", "no"),
        ];
        for (text, expected) in cases {
            assert_eq!(shown(text), expected, "{text}");
        }
    }
}
