//! The columns that a table needs for some events.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema};
use tailrace_core::Event;

use crate::format::Parser;
use crate::growth::{Grown, Growth, Room};
use crate::kind::is_usable;
use crate::message::MessageReader;
use crate::{Mapping, REST, Rows, Unknown};

impl Mapping {
    /// The columns of a new table for these events, in order of appearance and then those of `headerColumns`.
    /// There are none if no event is of the format.
    pub fn infer(&self, growth: &Growth, events: &[Event<'_>]) -> Result<Option<Fields>, String> {
        if !events.iter().any(|event| self.try_event(*event).is_ok()) {
            return Ok(None);
        }
        let adding = Self { unknown: Unknown::Add, ..self.clone() };
        let mut fields = adding.grow(&Schema::empty(), growth, events)?.fields.to_vec();
        fields.rotate_left(self.missing_header_columns(&Schema::empty()).len());
        if fields.is_empty() {
            fields.push(rest_field());
        }
        Ok(Some(fields.into()))
    }

    /// The columns that a table with the `known` ones should have for the mapped headers and for these events.
    /// The error says why the mapping cannot fill it.
    pub fn grow(&self, known: &Schema, growth: &Growth, events: &[Event<'_>]) -> Result<Grown, String> {
        let mut fields = known.fields().to_vec();
        if self.adds_columns(growth) {
            fields.extend(self.missing_header_columns(known).into_iter().map(Arc::new));
            let mut room = Room::new(&fields.clone().into(), growth, self.max_columns);
            for own in self.own_columns(events) {
                add_missing(&mut fields, &own, "", &mut room);
            }
        }
        let mut rows = Rows::growing(self, Arc::new(Schema::new(fields)), growth)?;
        for event in events {
            rows.grow(*event);
        }
        let mut fields = rows.fields().to_vec();

        // Only now is it known whether anything is left: a later event may have given `[]` a column.
        let mut rows = Rows::growing(self, Arc::new(Schema::new(fields.clone())), growth)?;
        let mut is_left_over = |event: &Event<'_>| {
            rows.clear();
            rows.offer(*event, 0).is_err_and(|misfit| misfit.needs_columns())
        };
        let has_rest = fields.iter().any(|field| field.name().eq_ignore_ascii_case(REST));
        if growth.is_inferred && !has_rest && events.iter().any(&mut is_left_over) {
            fields.push(rest_field());
        }
        let mut grown = Grown { fields: fields.into(), added: Vec::new(), widened: Vec::new() };
        note_changes(known.fields(), &grown.fields.clone(), "", &mut grown);
        Ok(grown)
    }

    /// The columns that the format knows, and those of each schema that these events name.
    fn own_columns(&self, events: &[Event<'_>]) -> Vec<Fields> {
        let mut all = Vec::new();
        if !matches!(self.parser, Parser::None) {
            all.extend(self.columns().map(|own| own.fields));
        }
        if let Parser::Message(schemas) = &self.parser {
            let mut reader = MessageReader::new(schemas);
            for (writer, _) in events.iter().filter_map(|event| reader.writer_of(*event).ok()) {
                if !all.contains(&writer.columns) {
                    all.push(writer.columns.clone());
                }
            }
        }
        all
    }
}

/// Adds the columns that a format knows and the table lacks, inside structs too. They get the format's types,
/// which their first values might not show.
fn add_missing(fields: &mut Vec<Arc<Field>>, own: &Fields, prefix: &str, room: &mut Room) {
    for field in own {
        let path = format!("{prefix}{}", field.name());
        match fields.iter_mut().find(|known| known.name().eq_ignore_ascii_case(field.name())) {
            Some(known) => *known = with_missing(known, field.data_type(), &path, room),
            None if is_usable(field.name()) && room.admits(&path, field.data_type()) => {
                room.take(&path, field.data_type());
                fields.push(field.clone());
            }
            None => {}
        }
    }
}

fn with_missing(known: &Arc<Field>, own: &DataType, path: &str, room: &mut Room) -> Arc<Field> {
    let kind = match (known.data_type(), own) {
        (DataType::Struct(members), DataType::Struct(own)) => {
            let mut members = members.to_vec();
            add_missing(&mut members, own, &format!("{path}."), room);
            DataType::Struct(members.into())
        }
        (DataType::List(item), DataType::List(own)) => {
            DataType::List(with_missing(item, own.data_type(), &format!("{path}.{}", item.name()), room))
        }
        _ => return known.clone(),
    };
    Arc::new(Field::clone(known).with_data_type(kind))
}

fn rest_field() -> Arc<Field> {
    Arc::new(Field::new(REST, DataType::Utf8, true))
}

fn note_changes(old: &[Arc<Field>], new: &[Arc<Field>], prefix: &str, grown: &mut Grown) {
    for (at, field) in new.iter().enumerate() {
        let path = format!("{prefix}{}", field.name());
        match (old.get(at).map(|old| old.data_type()), field.data_type()) {
            (None, _) => grown.added.push(path),
            (Some(old), new) if old == new => {}
            (Some(DataType::Struct(old)), DataType::Struct(new)) => {
                note_changes(old, new, &(path + "."), grown)
            }
            (Some(DataType::List(old)), DataType::List(new)) => {
                note_changes(std::slice::from_ref(old), std::slice::from_ref(new), &(path + "."), grown);
            }
            (Some(_), _) => grown.widened.push(path),
        }
    }
}
