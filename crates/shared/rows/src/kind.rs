//! The type of column that a JSON value needs, and the names of sibling columns.

use arrow_schema::{DataType, Fields};
use tailrace_json::spelled;

use crate::cursor::{Cursor, Token};
use crate::scalar;
use crate::schema::{list_of, timestamptz};

/// An object or array inside this many others is kept as JSON text.
pub(crate) const DEPTH_MAX: usize = 8;
/// A longer name, or one with control characters, gets no column.
const NAME_BYTES: usize = 255;
/// No time with an offset is shorter than `20260131T00Z`.
const TIME_BYTES_MIN: usize = 12;
/// The most digits of a decimal.
pub(crate) const DIGITS_MAX: u8 = 38;

/// The narrowest type that holds some values exactly.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Nulls, which any type holds.
    Null,
    Boolean,
    /// Whole numbers that a double holds too.
    SmallLong,
    Long,
    /// Whole numbers beyond 64 bits.
    Decimal,
    Double,
    /// Times that state their offset, to the microsecond.
    Time,
    String,
    /// Objects of which no member could have a column. Parquet has no struct without members.
    EmptyStruct,
    Struct,
    List(Box<Kind>),
    /// What only JSON text holds, such as a list of mixed types or a fraction of 30 digits.
    Json,
}

impl Kind {
    /// The kind of a valid JSON value that lies inside `depth` objects and arrays.
    pub fn of(value: &str, depth: usize) -> Self {
        let mut cursor = Cursor::over(value);
        match cursor.peek() {
            Some(b'{' | b'[') if depth >= DEPTH_MAX => Self::Json,
            Some(b'{') => {
                let Ok(members) = cursor.members() else { return Self::Json };
                let mut named = members.iter().filter(|member| member.name.as_deref().is_some_and(is_usable));
                let has_column = named.any(|member| Self::of(member.value, depth + 1).data_type().is_some());
                if has_column { Self::Struct } else { Self::EmptyStruct }
            }
            Some(b'[') => {
                let mut item = Self::Null;
                let read = cursor.elements(|element| {
                    item = std::mem::replace(&mut item, Self::Null).join(Self::of(element, depth + 1));
                    Ok(())
                });
                if read.is_err() || item == Self::Json { Self::Json } else { Self::List(Box::new(item)) }
            }
            _ => cursor.token().map_or(Self::Json, |token| Self::of_token(&token)),
        }
    }

    fn of_token(token: &Token<'_>) -> Self {
        match token {
            Token::Bare("null") => Self::Null,
            Token::Bare("true" | "false") => Self::Boolean,
            Token::Bare(number) if number.contains(['.', 'e', 'E']) => {
                if scalar::exact_double(number).is_some() { Self::Double } else { Self::Json }
            }
            Token::Bare(number) => match number.parse::<i64>() {
                Ok(_) if scalar::exact_double(number).is_some() => Self::SmallLong,
                Ok(_) => Self::Long,
                Err(_) if number.trim_start_matches('-').len() <= DIGITS_MAX.into() => Self::Decimal,
                Err(_) => Self::Json,
            },
            Token::Text(text) if text.len() < TIME_BYTES_MIN => Self::String,
            Token::Text(text) => match spelled(text) {
                // The range leaves out the year 0 and the end of 9999, which a column may refuse.
                Some((wall, Some(_))) if wall.nanosecond() == 0 && (2..9999).contains(&wall.year()) => {
                    Self::Time
                }
                _ => Self::String,
            },
        }
    }

    /// The kind that holds the values of both.
    pub fn join(self, other: Self) -> Self {
        use Kind::*;
        match (self, other) {
            (one, other) if one == other => one,
            (Null, kind) | (kind, Null) => kind,
            (SmallLong, kind @ (Long | Decimal | Double)) | (kind @ (Long | Decimal | Double), SmallLong) => {
                kind
            }
            (Long, Decimal) | (Decimal, Long) => Decimal,
            (Time, String) | (String, Time) => String,
            (EmptyStruct, Struct) | (Struct, EmptyStruct) => Struct,
            (List(one), List(other)) => match one.join(*other) {
                Json => Json,
                item => List(Box::new(item)),
            },
            _ => Json,
        }
    }

    /// The type of its column, unless its values have shown none. A struct has no members yet.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Null | Self::EmptyStruct => return None,
            Self::Boolean => DataType::Boolean,
            Self::SmallLong | Self::Long => DataType::Int64,
            Self::Decimal => DataType::Decimal128(DIGITS_MAX, 0),
            Self::Double => DataType::Float64,
            Self::Time => timestamptz(),
            Self::String | Self::Json => DataType::Utf8,
            Self::Struct => DataType::Struct(Fields::empty()),
            Self::List(item) => list_of(item.data_type()?),
        })
    }

    /// The name of the column that holds such values of the field `name` if its own cannot: `price__double`.
    pub fn sibling_name(&self, name: &str) -> String {
        format!("{name}__{}", self.word())
    }

    fn word(&self) -> String {
        match self {
            Self::List(item) => return format!("list_{}", item.word()),
            Self::Boolean => "boolean",
            Self::SmallLong | Self::Long => "long",
            Self::Decimal => "decimal",
            Self::Double => "double",
            Self::Time => "timestamptz",
            Self::String => "string",
            Self::EmptyStruct | Self::Struct => "struct",
            Self::Null | Self::Json => JSON_WORD,
        }
        .to_owned()
    }
}

const JSON_WORD: &str = "json";

/// What a sibling's name says.
pub(crate) struct SiblingName<'a> {
    /// The field whose values it holds.
    pub field: &'a str,
    /// Whether it holds them as JSON text.
    pub is_json: bool,
}

impl<'a> SiblingName<'a> {
    /// Reads a name such as `price__double`, in any letter case.
    pub fn parse(name: &'a str) -> Option<Self> {
        const WORDS: [&str; 8] =
            ["boolean", "long", "decimal", "double", "timestamptz", "string", "struct", JSON_WORD];
        let (field, word) = name.rsplit_once("__")?;
        let word = word.to_ascii_lowercase();
        let is_known = WORDS.contains(&word.trim_start_matches("list_"));
        is_known.then_some(Self { field, is_json: word == JSON_WORD })
    }
}

/// Whether a field of this name may have a column. The names of siblings are kept for them, so that a column's
/// name always tells which field its values came from.
pub(crate) fn is_usable(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && !name.contains(char::is_control)
        && SiblingName::parse(name).is_none()
}
