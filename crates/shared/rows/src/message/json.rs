//! Decoded values as the JSON that their columns hold exactly.

use std::fmt::Display;
use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::visitor::{Scalar, Visited, Visitor};
use crate::Misfit;
use crate::time::Times;

/// Appends the JSON text of one body.
pub(super) struct Json<'a> {
    pub out: &'a mut Vec<u8>,
    /// Is told which of the strings are times.
    pub times: &'a mut Times,
}

impl Visitor for Json<'_> {
    type Value = ();
    type Record = ();
    type Map = ();

    fn scalar(&mut self, (): &mut (), value: Scalar<'_>) -> Visited {
        match value {
            Scalar::Null => self.bare("null"),
            Scalar::Boolean(value) => self.bare(value),
            Scalar::Whole(number) => {
                self.out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            }
            Scalar::Float(f64::INFINITY) => self.quoted("Infinity"),
            Scalar::Float(f64::NEG_INFINITY) => self.quoted("-Infinity"),
            Scalar::Float(number) if number.is_nan() => self.quoted("NaN"),
            Scalar::Float(number) => self.bare(format_args!("{number:?}")),
            Scalar::Text(text) => self.text(text),
            Scalar::Bytes(bytes) => self.quoted(Base64Display::new(bytes, &BASE64_STANDARD)),
            Scalar::Uuid(uuid) => self.quoted(uuid),
            Scalar::Decimal { bytes, scale } => self.decimal(bytes, scale)?,
            Scalar::Date(date) => self.time(date),
            Scalar::Time(time) => self.quoted(time),
            Scalar::Instant(time) => self.time(format_args!("{time}Z")),
            Scalar::Wall(time) => self.time(time),
        }
        Ok(())
    }

    fn record(&mut self, (): &mut (), members: impl FnOnce(&mut Self, &mut ()) -> Visited) -> Visited {
        self.enclosed(*b"{}", members)
    }

    fn member<'p>(&mut self, record: &'p mut (), name: &str) -> Result<&'p mut (), Misfit> {
        self.next_item();
        self.text(name);
        self.mark(b':');
        Ok(record)
    }

    fn list(&mut self, (): &mut (), items: impl FnOnce(&mut Self, &mut ()) -> Visited) -> Visited {
        self.enclosed(*b"[]", items)
    }

    fn next_item(&mut self) {
        if !matches!(self.out.last(), Some(b'[' | b'{')) {
            self.mark(b',');
        }
    }

    fn map(&mut self, (): &mut (), entries: impl FnOnce(&mut Self, &mut ()) -> Visited) -> Visited {
        self.enclosed(*b"{}", entries)
    }

    fn entry<'p>(&mut self, map: &'p mut (), key: &str) -> Result<&'p mut (), Misfit> {
        self.member(map, key)
    }

    fn json_bytes(&self) -> usize {
        self.out.len()
    }
}

impl Json<'_> {
    fn enclosed(
        &mut self,
        [open, close]: [u8; 2],
        inside: impl FnOnce(&mut Self, &mut ()) -> Visited,
    ) -> Visited {
        self.mark(open);
        inside(self, &mut ())?;
        self.mark(close);
        Ok(())
    }

    fn mark(&mut self, mark: u8) {
        self.out.push(mark);
    }

    // Writing to a vector cannot fail.
    fn text(&mut self, text: &str) {
        drop(serde_json::to_writer(&mut *self.out, text));
    }

    fn bare(&mut self, value: impl Display) {
        drop(write!(self.out, "{value}"));
    }

    /// A string that needs no escapes.
    fn quoted(&mut self, value: impl Display) {
        self.bare(format_args!("\"{value}\""));
    }

    fn time(&mut self, value: impl Display) {
        self.times.note_typed(&value);
        self.quoted(value);
    }

    fn decimal(&mut self, bytes: &[u8], scale: i64) -> Visited {
        if bytes.len() > 128 || scale > 300 {
            return Err(Misfit::too_large("is a decimal of over 128 bytes or 300 places"));
        }
        let (scale, exponent) = (scale.max(0) as usize, -scale);
        let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
        // The digits of its magnitude, the lowest first. That of a negative number is its inverse plus one.
        let mut digits = Vec::with_capacity(40);
        for (at, byte) in bytes.iter().enumerate() {
            let mut carry = u32::from(if is_negative { !byte } else { *byte });
            carry += u32::from(is_negative && at + 1 == bytes.len());
            for digit in &mut digits {
                carry += u32::from(*digit) * 256;
                (*digit, carry) = ((carry % 10) as u8, carry / 10);
            }
            while carry > 0 {
                digits.push((carry % 10) as u8);
                carry /= 10;
            }
        }
        digits.resize(digits.len().max(scale + 1), 0_u8);
        self.out.extend(is_negative.then_some(b'-'));
        for (place, digit) in digits.iter().enumerate().rev() {
            self.out.extend((place + 1 == scale).then_some(b'.'));
            self.mark(b'0' + digit);
        }
        if exponent > 0 {
            self.bare(format_args!("e{exponent}"));
        }
        Ok(())
    }
}
