//! Reading a field as a time.

use tailrace_core::settings::Settings;
use tailrace_java::{DatePattern, TimeZone, default_zone, time_zone};

/// The last millisecond of the year 9999. A later time is a number in a finer unit than stated.
const MILLIS_MAX: i64 = 253_402_300_799_999;

/// How a field's text becomes milliseconds since 1970.
#[derive(Clone)]
pub struct TimeReader {
    form: Form,
    zone: TimeZone,
}

#[derive(Clone)]
enum Form {
    /// A number, which is milliseconds once its decimal point has moved this far to the right.
    Number(i32),
    Iso8601,
    Pattern(DatePattern),
}

impl TimeReader {
    /// Declares `timeUnit`, `timeFormat` and `timeZone`.
    pub fn read(settings: &mut Settings) -> Self {
        let units = [("milliseconds", 0), ("seconds", 3), ("microseconds", -3), ("nanoseconds", -6)];
        let shift =
            settings.key("timeUnit", "The unit of a `timeField` that counts from 1970.").choice(units);
        let help = "For a `timeField` that is a date: `iso8601`, or a SimpleDateFormat pattern.";
        let form = settings.key("timeFormat", help).parsed("date pattern", |text| match text {
            _ if text.eq_ignore_ascii_case("iso8601") => Ok(Form::Iso8601),
            _ => DatePattern::simple(text).map(Form::Pattern),
        });
        if settings.has("timeUnit") && settings.has("timeFormat") {
            settings.error("timeUnit", "timeUnit and timeFormat exclude each other; remove one");
        }
        let zone = settings.key("timeZone", "The zone of dates that state none.").shown_default("the host's");
        let unknown = || "it is not a zone such as Asia/Shanghai, GMT+8 or UTC".to_owned();
        let zone = zone.parsed("time zone", |id| time_zone(id).ok_or_else(unknown));
        Self {
            form: form.unwrap_or(Form::Number(shift)),
            zone: zone.unwrap_or_else(|| default_zone(&settings.environment)),
        }
    }

    /// The time that a field holds, if it is in the configured form.
    pub fn millis(&self, text: &str) -> Option<i64> {
        match &self.form {
            Form::Number(shift) => shifted(text, *shift).filter(|millis| (0..=MILLIS_MAX).contains(millis)),
            Form::Pattern(pattern) => pattern.parse(text, &self.zone),
            Form::Iso8601 => {
                let pieces = jiff::fmt::temporal::Pieces::parse(text).ok()?;
                let wall = pieces.date().to_datetime(pieces.time().unwrap_or_default());
                let instant = match pieces.to_numeric_offset() {
                    Some(offset) => offset.to_timestamp(wall),
                    None => self.zone.to_timestamp(wall),
                };
                Some(instant.ok()?.as_millisecond())
            }
        }
    }
}

/// A decimal number times ten to the power of `shift`, rounded down. A float would turn `.007` into 6.
fn shifted(text: &str, shift: i32) -> Option<i64> {
    let scale = |value: i128, shift: i32| {
        let factor = 10_i128.checked_pow(shift.unsigned_abs())?;
        if shift < 0 { Some(value / factor) } else { value.checked_mul(factor) }?.try_into().ok()
    };
    if let Ok(whole) = text.parse::<i64>() {
        return scale(whole.into(), shift);
    }
    let (decimal, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let push = |value: i128, c: char| value.checked_mul(10)?.checked_add(c.to_digit(10)?.into());
    let digits = whole.chars().chain(fraction.chars()).try_fold(0, push).filter(|_| !whole.is_empty())?;
    scale(
        digits,
        (shift + i32::from(exponent.parse::<i8>().ok()?)).checked_sub(fraction.len().try_into().ok()?)?,
    )
}
