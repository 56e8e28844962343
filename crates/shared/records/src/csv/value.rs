//! What a cell's spelling says, before its column has a say.

use tailrace_json::{SheetTime, spelled};

use super::options::Mark;

/// What people and programs write for "no value".
const MISSING: [&str; 8] = ["-", "n/a", "#n/a", "na", "null", "none", "nil", "\\n"];
/// What a calculation gives in place of a number, besides a spreadsheet's `#DIV/0!` and its like.
const UNDEFINED: [&str; 3] = ["nan", "inf", "-inf"];
const MINUS: [char; 2] = ['-', '\u{2212}'];
/// What stands between thousands, besides the point or the comma that is not the decimal mark.
const GAPS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Empty,
    /// Null among numbers or dates. Elsewhere it is text, since `NA` is also a country.
    Missing,
    /// Text that does not make its column one of text.
    Undefined,
    Words,
    /// Digits that would lose something as a number: `007`, `+49`, `1.2.3`, or too many.
    Code,
    Boolean(bool),
    Number(Number),
    /// A date as a spreadsheet spells it.
    SheetTime(SheetTime),
    /// A date that starts as in ISO 8601.
    IsoTime,
}

/// What a number's spelling says about the decimal mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    /// Nothing, and it needs none: `12`.
    Whole,
    /// It is a number with this one only: `12,5`, `1,234.5`.
    Shows(Mark),
    /// It is a different number with each: `1,234`.
    Either,
    /// It may as well be a telephone number: `555.123.456`. It is a number only where decimal commas are known.
    Dotted,
    /// The same with spaces. It is a number only in a column that has shown its mark.
    Spaced,
}

impl Shape {
    pub fn of(cell: &str) -> Self {
        let Some(first) = cell.chars().next() else { return Self::Empty };
        if (first.is_ascii_digit() || matches!(first, '.' | '(') || MINUS.contains(&first))
            && let Some(number) = Number::of(cell)
        {
            return Self::Number(number);
        }
        let is = |word: &str| cell.eq_ignore_ascii_case(word);
        if is("true") || is("false") {
            Self::Boolean(is("true"))
        } else if MISSING.into_iter().any(is) {
            Self::Missing
        } else if UNDEFINED.into_iter().any(is) || (first == '#' && cell.ends_with(['!', '?'])) {
            Self::Undefined
        } else if starts_with_iso_date(cell) {
            Self::IsoTime
        } else if let Some(time) = SheetTime::parse(cell) {
            Self::SheetTime(time)
        } else if is_code(cell) {
            Self::Code
        } else {
            Self::Words
        }
    }

    /// Whether it is something that names no column.
    pub fn is_value(self) -> bool {
        !matches!(self, Self::Empty | Self::Missing | Self::Undefined | Self::Words)
    }
}

/// Whether a number may be the name of a column.
pub(super) fn is_year(cell: &str) -> bool {
    cell.len() == 4 && cell.parse().is_ok_and(|year| (1900..2100).contains(&year))
}

fn starts_with_iso_date(cell: &str) -> bool {
    let has_dashes = matches!(cell.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]);
    has_dashes && cell.get(..10).and_then(spelled).is_some()
}

fn is_code(cell: &str) -> bool {
    let mut digits = cell.strip_prefix(['+', '-']).unwrap_or(cell).bytes();
    digits.next().is_some_and(|first| first.is_ascii_digit())
        && digits.all(|byte| byte.is_ascii_digit() || b".,".contains(&byte))
}

impl Number {
    fn of(cell: &str) -> Option<Self> {
        let has = |sign: char| cell.contains(sign);
        if !has('.') && !has(',') {
            return is_number(cell, Mark::Point).then_some(if has(' ') { Self::Spaced } else { Self::Whole });
        }
        match (is_number(cell, Mark::Point), is_number(cell, Mark::Comma)) {
            (true, true) => Some(Self::Either),
            (true, false) => Some(Self::Shows(Mark::Point)),
            (false, true) if has(',') => Some(Self::Shows(Mark::Comma)),
            (false, true) => cell.parse::<std::net::Ipv4Addr>().is_err().then_some(Self::Dotted),
            (false, false) => None,
        }
    }
}

impl Mark {
    /// The decimal mark, and the sign that may then stand between thousands.
    fn signs(self) -> (char, char) {
        match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        }
    }
}

/// Whether `cell` is a number with this decimal mark, and a `long` or a `double` gives it back.
fn is_number(cell: &str, mark: Mark) -> bool {
    let (decimal, thousands) = mark.signs();
    let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = without_minus(cell).unwrap_or(cell);
    let (mantissa, exponent) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let (whole, fraction) = mantissa.split_once(decimal).map_or((mantissa, None), |(a, b)| (a, Some(b)));
    let is_whole_right = match whole.chars().find(|sign| !sign.is_ascii_digit()) {
        None if whole.is_empty() => fraction.is_some() && mark == Mark::Point,
        None => whole == "0" || !whole.starts_with('0'),
        Some(gap) => {
            let mut groups = whole.split(gap);
            let is_first = |group: &str| are_digits(group) && group.len() <= 3 && !group.starts_with('0');
            (gap == thousands || GAPS.contains(&gap))
                && exponent.is_none()
                && groups.next().is_some_and(is_first)
                && groups.all(|group| group.len() == 3 && are_digits(group))
        }
    };
    // Without a fraction or a sign, `12e45` is more likely an id.
    let is_exponent =
        |text: &str| text.strip_prefix(['+', '-']).or(fraction.and(Some(text))).is_some_and(are_digits);
    is_whole_right
        && fraction.is_none_or(are_digits)
        && exponent.is_none_or(is_exponent)
        && ((cell.len() <= 15 && exponent.is_none()) || is_held_exactly(cell, mark))
}

/// The rest of a negative number. Accounts have `(2.50)` and `2.50-`, but `(2)` and `2-` are more often something else.
fn without_minus(cell: &str) -> Option<&str> {
    let in_accounts =
        || cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(cell.strip_suffix('-'));
    cell.strip_prefix(MINUS).or_else(|| in_accounts().filter(|rest| rest.contains(['.', ','])))
}

fn is_held_exactly(cell: &str, mark: Mark) -> bool {
    let mut json = Vec::new();
    write_number(cell, mark, &mut json);
    let json = String::from_utf8_lossy(&json);
    if !json.contains(['.', 'e', 'E']) {
        return json.parse::<i64>().is_ok();
    }
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default().replace(['-', '.'], "");
        mantissa.trim_matches('0').to_owned()
    };
    json.parse::<f64>().is_ok_and(|value| value.is_finite() && digits(&format!("{value:e}")) == digits(&json))
}

/// Appends a number in JSON's spelling, with all of its digits.
pub(super) fn write_number(cell: &str, mark: Mark, out: &mut Vec<u8>) {
    let (decimal, _) = mark.signs();
    let unsigned = without_minus(cell);
    if unsigned.is_some() {
        out.push(b'-');
    }
    for sign in unsigned.unwrap_or(cell).chars() {
        match sign {
            '0'..='9' | 'e' | 'E' | '+' | '-' => out.push(sign as u8),
            _ if sign != decimal => {}
            _ if out.last().is_some_and(u8::is_ascii_digit) => out.push(b'.'),
            _ => out.extend_from_slice(b"0."),
        }
    }
}
