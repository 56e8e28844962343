//! Column types from sample events.

use arrow_schema::{DataType, Field};

use crate::Misfit;
use crate::cursor::{Cursor, Token};
use crate::mapping::position_among;
use crate::schema::{list_of, timestamptz};
use crate::time::spelled;

/// Anything nested deeper than this is kept as JSON text.
const DEPTH_MAX: usize = 8;
/// A longer name, or one with control characters, gets no column.
const NAME_BYTES: usize = 255;

/// The narrowest type that holds every value seen.
#[derive(Default)]
pub(crate) enum Shape {
    #[default]
    Nothing,
    Scalar(DataType),
    List(Box<Shape>),
    Object(Vec<(String, Shape)>),
}

impl Shape {
    /// Widens the shape to hold a body, with at most `limit` members in any object. A body that is no JSON
    /// object changes nothing.
    pub fn see(&mut self, body: &[u8], limit: usize) {
        let is_whole = |mut cursor: Cursor<'_>| cursor.raw().is_ok() && cursor.peek().is_none();
        if let Ok(mut cursor) = Cursor::new(body)
            && cursor.peek() == Some(b'{')
            && Cursor::new(body).is_ok_and(is_whole)
        {
            // What can still fail is a string that no column would take either.
            drop(self.widen(&mut cursor, 0, limit));
        }
    }

    fn widen(&mut self, cursor: &mut Cursor<'_>, depth: usize, limit: usize) -> Result<(), Misfit> {
        match (cursor.peek(), &*self) {
            (Some(b'n'), _) => return cursor.raw().map(drop),
            (Some(b'{'), Self::Nothing) if depth < DEPTH_MAX => *self = Self::Object(Vec::new()),
            (Some(b'['), Self::Nothing) if depth < DEPTH_MAX => *self = Self::List(Box::default()),
            _ => {}
        }
        match self {
            Self::Object(members) if cursor.eat(b"{") => cursor.items(b'}', |cursor| {
                let name = cursor.name()?;
                let known = position_among(members.iter().map(|(name, _)| name.as_str()), &name);
                if known.is_none() && members.len() < limit && is_usable(&name) {
                    members.push((name.into_owned(), Self::Nothing));
                } else if known.is_none() {
                    return cursor.raw().map(drop);
                }
                let at = known.unwrap_or(members.len() - 1);
                members[at].1.widen(cursor, depth + 1, limit)
            }),
            Self::List(item) if cursor.eat(b"[") => cursor.items(b']', |c| item.widen(c, depth + 1, limit)),
            _ => {
                let kind = match cursor.peek() {
                    Some(b'{' | b'[') => cursor.raw().map(|_| DataType::Utf8)?,
                    _ => kind_of(&cursor.token()?),
                };
                *self = Self::Scalar(match self {
                    Self::Nothing => kind,
                    Self::Scalar(known) if *known == kind => kind,
                    Self::Scalar(known) if known.is_numeric() && kind.is_numeric() => DataType::Float64,
                    _ => DataType::Utf8,
                });
                Ok(())
            }
        }
    }

    /// A column for each member that has shown a type.
    pub fn fields(&self) -> Vec<Field> {
        let Self::Object(members) = self else { return Vec::new() };
        members.iter().filter_map(|(name, shape)| Some(Field::new(name, shape.kind()?, true))).collect()
    }

    fn kind(&self) -> Option<DataType> {
        match self {
            Self::Nothing => None,
            Self::Scalar(kind) => Some(kind.clone()),
            Self::List(item) => Some(list_of(item.kind().unwrap_or(DataType::Utf8))),
            Self::Object(_) => Some(match self.fields() {
                none if none.is_empty() => DataType::Utf8,
                fields => DataType::Struct(fields.into()),
            }),
        }
    }
}

fn is_usable(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len()) && !name.chars().any(char::is_control)
}

fn kind_of(token: &Token<'_>) -> DataType {
    match token {
        Token::Bare("true" | "false") => DataType::Boolean,
        Token::Bare(number) if number.parse::<i64>().is_ok() => DataType::Int64,
        Token::Bare(number) if number.contains(['.', 'e', 'E']) => DataType::Float64,
        Token::Text(text) => match spelled(text) {
            Some((wall, Some(_))) if wall.nanosecond() == 0 => timestamptz(),
            _ => DataType::Utf8,
        },
        // A whole number beyond 64 bits, whose digits a double would lose.
        Token::Bare(_) => DataType::Utf8,
    }
}
