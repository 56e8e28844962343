//! `tailrace iceberg head`: a table's newest rows, as a table that fits the terminal or as JSON.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use tailrace_core::{counted, printable};
use tailrace_iceberg::catalog::{Catalog, TableIdent};
use tailrace_iceberg::table::{self, Cell, Newest, Order};
use tracing::Level;

use crate::logging::{self, Format};

/// The most that a value takes where the output is no terminal.
const WIDEST: usize = 120;
/// No column is shortened to less than this.
const NARROWEST: usize = 12;
const GAP: &str = "  ";

#[derive(clap::Args)]
#[group(id = "head")]
pub struct Args {
    /// How many rows to print
    #[arg(long, value_name = "ROWS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rows: u32,
    /// Print the rows that were written last, and not those with the latest times
    #[arg(long)]
    last_written: bool,
}

pub fn run(tables: &[(Arc<dyn Catalog>, TableIdent)], args: &Args, format: Format) -> Result<ExitCode> {
    ensure!(
        format == Format::Text || tables.len() == 1,
        "JSON rows do not name their table, and there are {}, such as {}; choose one with --sink or --table",
        tables.len(),
        printable(tables[0].1.to_string())
    );
    let order = if args.last_written { Order::Written } else { Order::Time };
    let width = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let (mut out, mut code) = (io::BufWriter::new(io::stdout().lock()), ExitCode::SUCCESS);
    for (index, (catalog, ident)) in tables.iter().enumerate() {
        let name = printable(ident.to_string());
        match table::newest(catalog, ident, args.rows as usize, order).map(masked) {
            Err(error) => {
                logging::print(Level::ERROR, &format!("error: {error}\n"));
                code = ExitCode::FAILURE;
            }
            Ok(newest) if newest.rows.is_empty() => {
                let why = "a sink's rows appear at its next checkpoint, and tailrace status shows what holds them up";
                logging::print(Level::INFO, &format!("table {name} has no rows; {why}\n"));
            }
            Ok(newest) if format == Format::Json => {
                for row in &newest.rows {
                    let json =
                        Cell::object(newest.columns.iter().map(|column| column.name.as_str()).zip(row));
                    writeln!(out, "{}", logging::printable_json(&json))?;
                }
            }
            Ok(newest) => {
                let rows = counted(newest.rows.len(), "row");
                let by = newest.time_column.as_ref().map_or("order of writing".to_owned(), printable);
                writeln!(
                    out,
                    "{}table {name}: {rows}, newest first by {by}",
                    if index > 0 { "\n" } else { "" }
                )?;
                writeln!(out, "{}", lines(&newest, width).join("\n"))?;
            }
        }
        out.flush()?;
    }
    Ok(code)
}

/// The rows without the configuration's secrets. Only strings are masked, so that a number stays a number.
fn masked(mut newest: Newest) -> Newest {
    for (cell, column) in newest.rows.iter_mut().flat_map(|row| row.iter_mut().zip(&newest.columns)) {
        match cell {
            Cell::Text(text) if column.is_unbounded => *text = logging::mask(text),
            Cell::Json(json) => *json = with_masked_strings(json),
            _ => {}
        }
    }
    newest
}

/// It goes through the text, since parsing all of it would round long decimals.
fn with_masked_strings(json: &str) -> String {
    let (mut masked, mut rest) = (String::new(), json);
    while let Some(start) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        masked += &rest[..start];
        masked += &Cell::Text(logging::mask(&text)).json();
        rest = &rest[start + strings.byte_offset()..];
    }
    masked + rest
}

/// The rows as a table of at most this width, or one below the other if they have too many columns for that.
fn lines(newest: &Newest, width: Option<usize>) -> Vec<String> {
    let names: Vec<_> = newest.columns.iter().map(|column| printable(&column.name)).collect();
    let most = width.unwrap_or(WIDEST);
    let rows: Vec<Vec<_>> =
        newest.rows.iter().map(|row| row.iter().map(|it| shown(it, most)).collect()).collect();
    let table = || std::iter::once(&names).chain(&rows);
    let widest = |index: usize| table().map(|row| measure_text_width(&row[index])).max().unwrap_or(0);
    let full: Vec<_> = (0..names.len()).map(widest).collect();
    let capped = |cap: usize| -> Vec<usize> {
        let columns = newest.columns.iter().zip(&full);
        columns.map(|(column, full)| if column.is_unbounded { cap.min(*full) } else { *full }).collect()
    };
    let fits = |widths: &Vec<usize>| {
        let total = widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1);
        width.is_none_or(|width| total <= width)
    };
    let Some(widths) = (NARROWEST..=most).rev().map(capped).find(fits) else {
        return one_below_the_other(&names, &rows, most);
    };
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(text, width)| fit(text, *width)).collect();
        cells.join(GAP).trim_end().to_owned()
    };
    table().map(line).collect()
}

fn one_below_the_other(names: &[String], rows: &[Vec<String>], width: usize) -> Vec<String> {
    let label = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0).min(width / 2);
    let mut lines = Vec::new();
    for row in rows {
        lines.push(String::new());
        for (name, text) in names.iter().zip(row) {
            lines.push(fit(&format!("{}{GAP}{text}", fit(name, label)), width).trim_end().to_owned());
        }
    }
    lines
}

/// A value that is safe to print.
fn shown(cell: &Cell, width: usize) -> String {
    match cell {
        Cell::Null => "null".to_owned(),
        Cell::Text(text) | Cell::Json(text) => shortened(&printable(text), width),
    }
}

fn shortened(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        text.to_owned()
    } else {
        truncate_str(text, width, "…").into_owned()
    }
}

/// The text in exactly this width.
fn fit(text: &str, width: usize) -> String {
    pad_str(&shortened(text, width), width, Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use tailrace_iceberg::table::Column;

    use super::*;

    #[test]
    fn only_text_is_shortened_and_too_many_columns_go_one_below_the_other() {
        let column = |name: &str, is_unbounded| Column { name: name.to_owned(), is_unbounded };
        let row = |path: Cell| vec![Cell::Text("2026-01-31T22:00:00Z".into()), path];
        let newest = Newest {
            columns: vec![column("ts", false), column("path", true)],
            time_column: None,
            rows: vec![row(Cell::Text("/\x1b[2J/日本語/and/more".into())), row(Cell::Null)],
        };
        let table = [
            "ts                    path",
            "2026-01-31T22:00:00Z  /\\u{1b}[2J/日本語…",
            "2026-01-31T22:00:00Z  null",
        ];
        assert_eq!(lines(&newest, Some(40)), table);
        assert!(lines(&newest, None)[1].ends_with("/and/more"));
        assert_eq!(
            lines(&newest, Some(26))[..3],
            ["", "ts    2026-01-31T22:00:00Z", "path  /\\u{1b}[2J/日本語/a…"]
        );
    }
}
