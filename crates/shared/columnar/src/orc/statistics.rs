//! What a column holds, by which readers skip stripes and files.
//!
//! Every plain column gets the statistics of its type, since old readers take a column without them for all null.

use super::messages::{
    BinaryStatistics, BucketStatistics, ColumnStatistics, DateStatistics, DecimalStatistics,
    DoubleStatistics, IntegerStatistics, Kind, StringStatistics, TimestampStatistics,
};

/// For a longer string a shorter bound is stated.
const TEXT_BYTES_MAX: usize = 1024;

/// Each type uses the fields that apply to it.
#[derive(Clone, Default)]
pub(super) struct Statistics {
    /// How many values are not null.
    pub values: u64,
    pub has_null: bool,
    /// The true booleans, or the bytes of strings.
    pub total: u64,
    /// The least and the greatest integer, unscaled decimal, day or microsecond.
    numbers: Option<(i128, i128)>,
    doubles: Option<(f64, f64)>,
    /// A reader knows by this sum that there is a NaN, and that the bounds then prove nothing.
    sum: f64,
    /// Cut to a little over [`TEXT_BYTES_MAX`].
    texts: Option<(String, String)>,
}

impl Statistics {
    pub fn add_number(&mut self, number: i128) {
        let (least, most) = self.numbers.unwrap_or((number, number));
        self.numbers = Some((least.min(number), most.max(number)));
    }

    pub fn add_double(&mut self, double: f64) {
        let (least, most) = self.doubles.unwrap_or((double, double));
        self.doubles = Some((least.min(double), most.max(double)));
        self.sum += double;
    }

    pub fn add_text(&mut self, text: &str) {
        // For a text that starts with the last character of all, there may be no shorter one above it.
        let kept = if text.starts_with(char::MAX) { text.len() } else { TEXT_BYTES_MAX + 1 };
        let text = &text[..text.ceil_char_boundary(kept)];
        let (least, most) = self.texts.get_or_insert_with(|| (text.to_owned(), text.to_owned()));
        if text < least.as_str() {
            text.clone_into(least);
        } else if text > most.as_str() {
            text.clone_into(most);
        }
    }

    /// Adds the values of a stripe.
    pub fn merge(&mut self, other: &Self) {
        let sum = self.sum + other.sum;
        for number in other.numbers.into_iter().flat_map(<[_; 2]>::from) {
            self.add_number(number);
        }
        for double in other.doubles.into_iter().flat_map(<[_; 2]>::from) {
            self.add_double(double);
        }
        for text in other.texts.iter().flat_map(|(least, most)| [least, most]) {
            self.add_text(text);
        }
        self.sum = sum;
        self.values += other.values;
        self.total += other.total;
        self.has_null |= other.has_null;
    }

    /// `scale` is that of a decimal.
    pub fn message(&self, kind: Kind, scale: u32) -> ColumnStatistics {
        let mut message =
            ColumnStatistics { number_of_values: self.values, has_null: self.has_null, ..Default::default() };
        let (least, most) = self.numbers.unzip();
        let bounds = [least, most];
        match kind {
            Kind::Boolean => message.booleans = Some(BucketStatistics { count: vec![self.total] }),
            Kind::Byte | Kind::Short | Kind::Int | Kind::Long => {
                let [minimum, maximum] = bounds.map(|bound| bound.map(|number| number as i64));
                message.integers = Some(IntegerStatistics { minimum, maximum });
            }
            Kind::Float | Kind::Double => {
                let (minimum, maximum) = self.doubles.unzip();
                // Old readers ignore the sum, and take NaN for the greatest number.
                let maximum = if self.sum.is_nan() { Some(f64::NAN) } else { maximum };
                message.doubles = Some(DoubleStatistics { minimum, maximum, sum: self.sum });
            }
            Kind::String => message.strings = Some(self.strings()),
            Kind::Binary => message.binaries = Some(BinaryStatistics { sum: self.total as i64 }),
            Kind::Decimal => {
                let [minimum, maximum] = bounds.map(|bound| bound.map(|number| decimal(number, scale)));
                message.decimals = Some(DecimalStatistics { minimum, maximum });
            }
            Kind::Date => {
                let [minimum, maximum] = bounds.map(|bound| bound.map(|day| day as i32));
                message.dates = Some(DateStatistics { minimum, maximum });
            }
            Kind::Timestamp => {
                // Hive 3 knows only milliseconds here, so the bounds are rounded outwards.
                let minimum_utc = least.map(|micros| micros.div_euclid(1000) as i64);
                let maximum_utc = most.map(|micros| (micros + 999).div_euclid(1000) as i64);
                message.timestamps = Some(TimestampStatistics { minimum_utc, maximum_utc });
            }
            Kind::List | Kind::Map | Kind::Struct => {}
        }
        message
    }

    /// ORC 1.6 added fields for bounds that are not values. They are left out, since Hive 3 takes a column that has
    /// only those for all null, and skips its stripe.
    fn strings(&self) -> StringStatistics {
        let start = |text: &str| text[..text.floor_char_boundary(TEXT_BYTES_MAX)].to_owned();
        let bounds = self.texts.as_ref().map(|(least, most)| {
            let shorter = if most.len() > TEXT_BYTES_MAX { above(start(most)) } else { None };
            (start(least), shorter.unwrap_or_else(|| most.clone()))
        });
        let (minimum, maximum) = bounds.unzip();
        StringStatistics { minimum, maximum, sum: self.total as i64 }
    }
}

/// A text that is greater than every text that begins with `start`.
fn above(mut start: String) -> Option<String> {
    loop {
        if let Some(next) = (start.pop()?..=char::MAX).nth(1) {
            start.push(next);
            return Some(start);
        }
    }
}

fn decimal(unscaled: i128, scale: u32) -> String {
    let sign = if unscaled < 0 { "-" } else { "" };
    let (digits, one) = (unscaled.unsigned_abs(), 10_u128.pow(scale));
    match scale as usize {
        0 => unscaled.to_string(),
        places => format!("{sign}{}.{:0places$}", digits / one, digits % one),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_hold_every_value_of_every_stripe() {
        let texts = ["é".repeat(600) + "z", "é".repeat(600), "a".repeat(2000), "b".to_owned()];
        let mut file = Statistics::default();
        for (text, number) in texts.iter().zip([-5, 1205, 0, 7]) {
            let mut stripe = Statistics::default();
            stripe.add_text(text);
            stripe.add_number(number);
            file.merge(&stripe);
        }
        let StringStatistics { minimum, maximum, .. } = file.strings();
        assert_eq!([minimum.unwrap(), maximum.unwrap()], ["a".repeat(1024), "é".repeat(511) + "ê"]);
        let last = String::from(char::MAX).repeat(300);
        file.add_text(&last);
        assert_eq!(file.strings().maximum, Some(last));
        let decimals = file.message(Kind::Decimal, 2).decimals.unwrap();
        assert_eq!([decimals.minimum.unwrap(), decimals.maximum.unwrap()], ["-0.05", "12.05"]);
        let times = file.message(Kind::Timestamp, 0).timestamps.unwrap();
        assert_eq!((times.minimum_utc, times.maximum_utc), (Some(-1), Some(2)));
        for double in [1.0, f64::NAN, 2.0] {
            file.add_double(double);
        }
        let doubles = file.message(Kind::Double, 0).doubles.unwrap();
        assert!(
            doubles.minimum == Some(1.0) && doubles.maximum.is_some_and(f64::is_nan) && doubles.sum.is_nan()
        );
    }
}
