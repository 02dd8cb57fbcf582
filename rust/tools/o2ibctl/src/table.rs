// SPDX-License-Identifier: GPL-2.0

//! Aligned columns.

use std::fmt;

/// A heading and rows. A column whose cells start with a digit, and are no NIDs, is set right.
pub struct Table(Vec<Vec<String>>);

fn is_figure(cell: &str) -> bool {
    cell == "-" || (cell.starts_with(|c: char| c.is_ascii_digit()) && !cell.contains('@'))
}

impl Table {
    pub fn new<T: ToString>(heading: impl IntoIterator<Item = T>) -> Self {
        let mut table = Self(Vec::new());

        table.push(heading);
        table
    }

    pub fn push<T: ToString>(&mut self, row: impl IntoIterator<Item = T>) {
        self.0
            .push(row.into_iter().map(|cell| cell.to_string()).collect());
    }

    /// The width of each column, and whether it is set right.
    fn layout(&self) -> Vec<(usize, bool)> {
        let column = |index: usize| self.0.iter().filter_map(move |row| row.get(index));

        (0..self.0[0].len())
            .map(|index| {
                let width = column(index).map(|cell| cell.chars().count()).max();

                (
                    width.unwrap_or(0),
                    self.0.len() > 1 && column(index).skip(1).all(|cell| is_figure(cell)),
                )
            })
            .collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = self.layout();

        for row in &self.0 {
            let cells = row
                .iter()
                .zip(&layout)
                .map(|(cell, &(width, right))| match right {
                    true => format!("{cell:>width$}"),
                    false => format!("{cell:width$}"),
                });

            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_set_right_and_names_left() {
        let mut table = Table::new(["PEER", "SENT", "STATE"]);

        table.push(["10.0.0.1@o2ib", "5", "up"]);
        table.push(["10.0.0.12@o2ib", "12 KiB", "down"]);
        assert_eq!(
            table.to_string(),
            "PEER              SENT  STATE\n\
             10.0.0.1@o2ib        5  up\n\
             10.0.0.12@o2ib  12 KiB  down\n"
        );
    }
}
