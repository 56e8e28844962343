//! `cargo xtask figures`: the README's chart, drawn from the tables of `docs/performance.md`.

use std::fs;

use anyhow::{Context, Result};
use tailrace_testkit::workspace_root;

const CHART: &str = "docs/images/figures.svg";

/// Each panel's title, and the heading of the column that it shows.
const PANELS: [(&str, &str); 2] = [
    ("Seconds to tail 1,000,000 lines, buffer them on disk and write files (shorter is faster)", "Wall s"),
    ("Rows a second from JSON into Parquet (longer is faster)", "Rows/s"),
];

const LONGEST_BAR: f64 = 400.0;

pub fn main() -> Result<()> {
    Ok(fs::write(workspace_root().join(CHART), draw()?)?)
}

fn draw() -> Result<String> {
    let page = fs::read_to_string(workspace_root().join("docs/performance.md"))?;
    let mut shapes = String::new();
    let mut y = 0;
    for (title, heading) in PANELS {
        shapes += &format!("<text x='12' y='{}' font-weight='600'>{title}</text>\n", y + 28);
        y += 32;
        let rows =
            column(&page, heading).with_context(|| format!("no column of figures under {heading:?}"))?;
        let most = rows.iter().map(|(_, _, value)| *value).fold(0.0, f64::max);
        for (name, figure, value) in rows {
            y += 24;
            let width = (LONGEST_BAR * value / most).ceil();
            let fill = if name == "Tailrace" { "#0b7285" } else { "#adb5bd" };
            shapes += &format!(
                "<text x='190' y='{y}' text-anchor='end'>{name}</text><text x='{}' y='{y}'>{figure}</text>\
                 <rect x='200' y='{}' width='{width}' height='17' rx='2' fill='{fill}'/>\n",
                206.0 + width,
                y - 13,
            );
        }
    }
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='680' height='{}' font-family='system-ui, sans-serif' \
         font-size='13' fill='#212529'>\n<rect width='100%' height='100%' rx='6' fill='#fff'/>\n{shapes}</svg>\n",
        y + 18
    ))
}

/// For each row of the first table with this `heading`: its name, and its figure as written and as a number.
fn column<'a>(page: &'a str, heading: &str) -> Option<Vec<(&'a str, &'a str, f64)>> {
    let mut lines = page.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
    let index = lines.find_map(|cells| cells.iter().position(|cell| *cell == heading))?;
    // A rule follows the headings, and a blank line ends the table.
    let rows = lines.skip(1).take_while(|cells| cells.len() > index);
    rows.map(|cells| Some((cells[1], cells[index], cells[index].replace(',', "").parse().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_is_current() -> Result<()> {
        let chart = fs::read_to_string(workspace_root().join(CHART))?;
        assert!(chart == draw()?, "{CHART} is stale; run `cargo xtask figures`");
        Ok(())
    }

    #[test]
    fn a_column_ends_with_its_table_and_holds_only_numbers() {
        let page = "Text\n\n| | s | Note |\n|---|---|---|\n| a | 1,200.5 | x |\n\n| b | 2 | y |\n";
        assert_eq!(column(page, "s"), Some(vec![("a", "1,200.5", 1200.5)]));
        assert_eq!(column(page, "Note"), None);
    }
}
