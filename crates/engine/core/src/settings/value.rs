//! The types that a key can have.

use std::path::PathBuf;
use std::time::Duration;

/// A type that a key's text can be read as.
pub trait Value: Sized + Default {
    /// What the reference page calls it.
    const KIND: &'static str;

    /// Reads the text. The error completes "KEY is VALUE, but ".
    fn parse(text: &str) -> Result<Self, String>;

    /// How the reference page shows a default.
    fn show(&self) -> String;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            const KIND: &'static str = "number";

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| match text.parse::<i128>() {
                    Ok(number) if number < 0 && Self::MIN == 0 => "it cannot be negative".to_owned(),
                    Ok(_) => format!("it must be from {} to {}", Self::MIN, Self::MAX),
                    Err(_) => "it must be a whole number, without units or separators".to_owned(),
                })
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i32, i64);

impl Value for String {
    const KIND: &'static str = "text";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    const KIND: &'static str = "path";

    fn parse(text: &str) -> Result<Self, String> {
        std::path::absolute(text).map_err(|cause| format!("it is not a usable path: {cause}"))
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

/// Names separated by white space.
impl Value for Vec<String> {
    const KIND: &'static str = "list";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.split_whitespace().map(str::to_owned).collect())
    }

    fn show(&self) -> String {
        self.join(" ")
    }
}

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Longer than any use, and short enough that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Reads `500ms`, `5s`, `15m`, `2h` or `1d`. A bare number counts in `bare_unit`s.
pub fn parse_duration(text: &str, bare_unit: Duration) -> Result<Duration, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim_start() {
        "" => Some(bare_unit.as_millis() as u64),
        unit => UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|(_, millis)| *millis),
    };
    match (digits.parse::<u64>(), unit) {
        (Ok(count), Some(unit)) => Ok(Duration::from_millis(count.saturating_mul(unit)).min(LONGEST)),
        _ => Err("it must be a whole number, or one with a unit such as 500ms, 5s or 15m".to_owned()),
    }
}
