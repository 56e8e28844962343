//! What a column holds, by which readers skip stripes and files.
//!
//! Every plain column gets the statistics of its type, since old readers take a column without them for all null.

use super::messages::{
    BinaryStatistics, BucketStatistics, ColumnStatistics, DateStatistics, DecimalStatistics,
    DoubleStatistics, IntegerStatistics, Kind, StringStatistics, TimestampStatistics,
};

/// A longer string is stated as a bound, and not as the least or greatest value.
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
        let text = &text[..text.ceil_char_boundary(TEXT_BYTES_MAX + 1)];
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
                let [minimum_utc, maximum_utc] =
                    bounds.map(|bound| bound.map(|micros| micros.div_euclid(1000) as i64));
                // The nanoseconds within the millisecond are stored plus one.
                let [minimum_nanos, maximum_nanos] =
                    bounds.map(|bound| bound.map(|micros| micros.rem_euclid(1000) as i32 * 1000 + 1));
                message.timestamps =
                    Some(TimestampStatistics { minimum_utc, maximum_utc, minimum_nanos, maximum_nanos });
            }
            Kind::List | Kind::Map | Kind::Struct => {}
        }
        message
    }

    fn strings(&self) -> StringStatistics {
        let mut message = StringStatistics { sum: self.total as i64, ..Default::default() };
        let Some((least, most)) = &self.texts else { return message };
        let start = |text: &str| text[..text.floor_char_boundary(TEXT_BYTES_MAX)].to_owned();
        if least.len() <= TEXT_BYTES_MAX {
            message.minimum = Some(least.clone());
        } else {
            message.lower_bound = Some(start(least));
        }
        if most.len() <= TEXT_BYTES_MAX {
            message.maximum = Some(most.clone());
        } else {
            message.upper_bound = above(start(most));
        }
        message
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
        let StringStatistics { minimum, maximum, lower_bound, upper_bound, .. } = file.strings();
        assert_eq!((minimum, maximum), (None, None));
        let bounds = lower_bound.unwrap()..upper_bound.unwrap();
        assert!(texts.iter().all(|text| bounds.contains(text)));
        let decimals = file.message(Kind::Decimal, 2).decimals.unwrap();
        assert_eq!([decimals.minimum.unwrap(), decimals.maximum.unwrap()], ["-0.05", "12.05"]);
        let times = file.message(Kind::Timestamp, 0).timestamps.unwrap();
        assert_eq!((times.minimum_utc, times.minimum_nanos), (Some(-1), Some(995_001)));
        assert_eq!((times.maximum_utc, times.maximum_nanos), (Some(1), Some(205_001)));
    }
}
