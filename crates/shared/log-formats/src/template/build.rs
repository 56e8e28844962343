//! From the pieces of a format to its steps and columns.

use memchr::memmem::Finder;

use super::fill::Target;
use super::{End, Shape, Slot, Step, Style, Template, Width};
use crate::columns::{Columns, Type, plain_name};
use crate::time::TimePattern;

/// A field as a format describes it.
#[derive(Clone)]
pub(crate) struct Spec {
    /// As the format spells it.
    pub written: String,
    name: String,
    holds: Holds,
    shape: Shape,
    pub width: Width,
    /// Set for a time, or for a part of one.
    time: Option<TimePattern>,
}

#[derive(Clone, Copy)]
enum Holds {
    One(Type),
    Uri,
    Request,
}

impl Spec {
    fn new(name: &str, holds: Holds, shape: Shape) -> Self {
        let (written, name) = (String::new(), plain_name(name));
        Self { written, name, holds, shape, width: Width::default(), time: None }
    }

    pub fn text(name: &str, shape: Shape) -> Self {
        Self::new(name, Holds::One(Type::Text), shape)
    }

    pub fn number(name: &str, kind: Type) -> Self {
        Self::new(name, Holds::One(kind), if kind == Type::Double { Shape::Fraction } else { Shape::Whole })
    }

    pub fn time(name: &str, pattern: TimePattern) -> Self {
        let spec = match pattern.kind() {
            Type::Text => Self::text(name, Shape::Text),
            kind => Self::new(name, Holds::One(kind), Shape::Time(pattern.clone())),
        };
        Self { time: Some(pattern), ..spec }
    }

    pub fn pairs(name: &str) -> Self {
        Self::new(name, Holds::One(Type::Pairs), Shape::Braces)
    }

    pub fn uri() -> Self {
        Self::new("uri", Holds::Uri, Shape::Text)
    }

    pub fn request() -> Self {
        Self::new("request", Holds::Request, Shape::Text)
    }

    /// Makes it text, since a number or a time that is cut short is another one.
    pub fn cut_short(&mut self) {
        self.time = None;
        if !self.shape.needs_end() && !matches!(self.shape, Shape::Letters) {
            (self.holds, self.shape) = (Holds::One(Type::Text), Shape::Text);
        }
    }
}

enum Piece {
    Literal(String),
    Field(Spec),
    Optional(usize),
    Spaces,
}

/// Collects the pieces of a format in order.
#[derive(Default)]
pub(crate) struct Builder {
    pieces: Vec<Piece>,
    /// The pieces before this one are in a part that may be left out, so nothing is joined to them.
    closed: usize,
}

impl Builder {
    pub fn literal(&mut self, text: &str) {
        match self.pieces[self.closed..].last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Literal(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Literal(text.to_owned())),
        }
    }

    pub fn field(&mut self, mut spec: Spec) {
        if let Some((pieces, whole)) = self.with_earlier_time(&spec) {
            self.pieces.truncate(self.pieces.len() - pieces);
            spec = whole;
        }
        match self.pieces[self.closed..].last_mut() {
            // Nothing tells where the first would end, so the two share a column.
            Some(Piece::Field(last)) if last.shape.needs_end() && !last.width.is_fixed => {
                let is_lines = [&last.shape, &spec.shape].iter().any(|shape| matches!(shape, Shape::Lines));
                let shape = if is_lines { Shape::Lines } else { Shape::Text };
                let written = format!("{}{}", last.written, spec.written);
                *last = Spec { written, ..Spec::text(&format!("{}_{}", last.name, spec.name), shape) };
            }
            _ => self.pieces.push(Piece::Field(spec)),
        }
    }

    /// One time for the last field and `next`, if a format writes it in parts, and how many pieces it replaces.
    fn with_earlier_time(&self, next: &Spec) -> Option<(usize, Spec)> {
        let (pieces, last, between) = match &self.pieces[self.closed..] {
            [.., Piece::Field(last), Piece::Literal(between)] => (2, last, between.as_str()),
            [.., Piece::Field(last)] => (1, last, ""),
            _ => return None,
        };
        let pattern = last.time.as_ref()?.joined(between, next.time.as_ref()?)?;
        let written = format!("{}{between}{}", last.written, next.written);
        let is_padded = last.width.least > 0 || next.width.least > 0;
        (!is_padded).then(|| (pieces, Spec { written, ..Spec::time(&last.name, pattern) }))
    }

    pub fn spaces(&mut self) {
        self.pieces.push(Piece::Spaces);
    }

    /// Adds a part that a line may lack.
    pub fn optional(&mut self, add: impl FnOnce(&mut Self) -> Result<(), String>) -> Result<(), String> {
        let at = self.pieces.len();
        self.pieces.push(Piece::Optional(0));
        add(self)?;
        self.closed = self.pieces.len();
        self.pieces[at] = Piece::Optional(self.closed - at - 1);
        Ok(())
    }

    /// Drops white space and line ends from the end.
    pub fn trim_end(&mut self) {
        if let Some(Piece::Literal(last)) = self.pieces[self.closed..].last_mut() {
            last.truncate(last.trim_end().len());
            if last.is_empty() {
                self.pieces.pop();
            }
        }
    }

    pub fn ends_with(&self, end: char) -> bool {
        matches!(self.pieces.last(), Some(Piece::Literal(last)) if last.ends_with(end))
    }

    /// Refuses a list and a later text with only `, ` between all the fields, since either may hold that too.
    fn check_lists(&self) -> Result<(), String> {
        let mut open_list: Option<&Spec> = None;
        for piece in &self.pieces {
            match (piece, open_list) {
                (Piece::Literal(text), _) if text == ", " => {}
                (
                    Piece::Field(spec @ Spec { shape: Shape::List | Shape::Text | Shape::User, .. }),
                    Some(list),
                ) => {
                    return Err(format!(
                        "{} may be a list with \", \" inside, so nothing tells where it ends before {}; have the \
                         server write it in quotes, or read these lines with format = regex",
                        list.written, spec.written
                    ));
                }
                (Piece::Field(spec @ Spec { shape: Shape::List, .. }), None) => open_list = Some(spec),
                (Piece::Field(_), _) => {}
                _ => open_list = None,
            }
        }
        Ok(())
    }

    pub fn finish(self, style: Style, columns: &mut Columns) -> Result<Template, String> {
        self.check_lists()?;
        let (mut steps, mut seen) = (Vec::new(), Vec::new());
        for (at, piece) in self.pieces.iter().enumerate() {
            steps.push(match piece {
                Piece::Literal(text) => Step::Literal(text.as_str().into()),
                Piece::Optional(count) => Step::Optional(*count),
                Piece::Spaces => Step::Spaces,
                Piece::Field(spec) => {
                    let is_repeat = seen.contains(&&spec.written);
                    seen.push(&spec.written);
                    Step::Field(Box::new(Slot {
                        written: spec.written.clone(),
                        shape: spec.shape.clone(),
                        width: spec.width,
                        end: end_before(self.pieces.get(at + 1), style),
                        target: if is_repeat { Target::None } else { target(spec, columns)? },
                    }))
                }
            });
        }
        Ok(Template { steps, style })
    }
}

fn end_before(next: Option<&Piece>, style: Style) -> End {
    match next {
        None => End::Line,
        Some(Piece::Literal(text)) => match text.as_bytes() {
            [b'"', ..] if matches!(style, Style::Escaped | Style::Json) => End::Quote,
            [byte] => End::Byte(*byte),
            bytes => End::Literal(Box::new(Finder::new(bytes).into_owned())),
        },
        Some(_) => End::Anywhere,
    }
}

fn target(spec: &Spec, columns: &mut Columns) -> Result<Target, String> {
    let mut text = |name| columns.add(name, Type::Text);
    Ok(match spec.holds {
        Holds::Uri => Target::Uri([text("path")?, text("query")?]),
        Holds::Request => Target::Request([
            text("method")?,
            text("path")?,
            text("query")?,
            text("protocol")?,
            text("malformed_request")?,
        ]),
        Holds::One(kind @ Type::Pairs) => Target::Pairs(columns.add(&spec.name, kind)?),
        Holds::One(kind @ Type::TimeOfDay) => Target::TimeOfDay(columns.add(&spec.name, kind)?),
        Holds::One(kind) => Target::One(columns.add(&spec.name, kind)?),
    })
}
