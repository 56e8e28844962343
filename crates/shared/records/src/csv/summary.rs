//! The rows of a spreadsheet that say something about its records, and are none themselves.

use super::cells::Row;
use super::columns::{Column, Kind};
use super::value::Shape;

/// What a row of sums is called. A record may have such a name too.
const TOTALS: [&str; 5] = ["total", "totals", "sum", "summe", "gesamt"];
/// What no record is called.
const SURE_TOTALS: [&str; 3] = ["grand total", "subtotal", "gesamtergebnis"];

/// Whether a row is called a total, has only `numbers` otherwise, and is unlike a record with such a name.
pub(super) fn holds_totals(
    row: &Row,
    columns: &[Column],
    shapes: &[Shape],
    numbers: &[(usize, f64)],
) -> bool {
    let Some(at) = shapes.iter().position(|shape| *shape != Shape::Empty) else { return false };
    let label = row.get(at).trim_end_matches(':');
    let is_among = |words: &[&str]| words.iter().any(|word| label.eq_ignore_ascii_case(word));
    if !(is_among(&TOTALS) || is_among(&SURE_TOTALS))
        || !shapes[at + 1..].iter().all(|shape| matches!(shape, Shape::Empty | Shape::Number(_)))
    {
        return false;
    }
    let has_sum = numbers.iter().any(|(column, number)| columns[*column].sum.is_about(*number));
    let lacks_text = columns[1..].iter().any(has_labels);
    has_sum || is_among(&SURE_TOTALS) || (at == 0 && (columns[0].kind != Kind::Text || lacks_text))
}

/// Whether a row has words in the columns of numbers, and nothing in the others.
pub(super) fn holds_units(columns: &[Column], shapes: &[Shape]) -> bool {
    let is_unit = |(column, shape): (&Column, &Shape)| match shape {
        Shape::Words | Shape::Missing => column.kind == Kind::Values,
        _ => *shape == Shape::Empty,
    };
    columns.iter().zip(shapes).all(is_unit)
        && shapes.contains(&Shape::Words)
        && columns.iter().any(has_labels)
}

fn has_labels(column: &Column) -> bool {
    matches!(column.kind, Kind::Text | Kind::Times)
}
