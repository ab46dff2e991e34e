//! A drawing as SVG.

use std::fmt::{self, Display, Formatter};

use super::Drawing;

// Lengths are in pixels.
const FONT_SIZE: usize = 13;
/// A monospaced character is about 0.6 of its font's size.
const CHARACTER_WIDTH: usize = 8;
const ROW_HEIGHT: usize = 24;
const BASELINE: usize = 17;
const PADDING: usize = 8;

/// Light enough to lie behind black text. Consecutive offsets go round the hues.
const COLOURS: [&str; 8] =
    ["#f7b8b8", "#f9d7a8", "#f4f0a6", "#bfe8b0", "#ade6df", "#b2cff5", "#cdbdf2", "#f0bde4"];

impl Drawing {
    /// A self-contained SVG image. A cell's colour shows its offset modulo 8.
    pub fn to_svg(&self) -> String {
        Svg(self).to_string()
    }
}

/// The title and the columns' numbers each take a row above the cells.
struct Svg<'a>(&'a Drawing);

impl Svg<'_> {
    fn cell_width(&self) -> usize {
        self.0.cell_width * CHARACTER_WIDTH + 2 * PADDING
    }

    fn left(&self, column: usize) -> usize {
        self.0.row_number_width() * CHARACTER_WIDTH + 2 * PADDING + column * self.cell_width()
    }

    fn centre(&self, column: usize) -> usize {
        self.left(column) + self.cell_width() / 2
    }

    fn top(row: usize) -> usize {
        (2 + row) * ROW_HEIGHT
    }

    fn write_heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(drawing) = self;
        let title_end = PADDING + drawing.title.len() * CHARACTER_WIDTH;
        let width = self.left(drawing.columns()).max(title_end) + PADDING;
        let height = Self::top(drawing.rows) + PADDING;
        let title = drawing.title.replace('<', "&lt;").replace('>', "&gt;");

        write!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" "#)?;
        write!(f, r#"width="{width}" height="{height}" "#)?;
        writeln!(f, r#"font-family="monospace" font-size="{FONT_SIZE}" text-anchor="middle">"#)?;
        writeln!(f, "<title>{title}</title>")?;
        writeln!(f, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
        writeln!(f, r#"<text x="{PADDING}" y="{BASELINE}" text-anchor="start">{title}</text>"#)?;
        (0..drawing.columns())
            .try_for_each(|column| text(f, self.centre(column), ROW_HEIGHT, column))
    }

    fn write_row(&self, f: &mut Formatter<'_>, row: usize) -> fmt::Result {
        let (y, width) = (Self::top(row), self.cell_width());
        text(f, self.left(0) / 2, y, row)?;
        for (column, offset) in self.0.row(row).enumerate() {
            let x = self.left(column);
            let colour = COLOURS[offset.rem_euclid(COLOURS.len() as i64) as usize];
            write!(f, r#"<rect x="{x}" y="{y}" width="{width}" height="{ROW_HEIGHT}" "#)?;
            write!(f, r#"fill="{colour}" stroke="gray"/>"#)?;
            text(f, self.centre(column), y, offset)?;
        }
        Ok(())
    }
}

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_heading(f)?;
        (0..self.0.rows).try_for_each(|row| self.write_row(f, row))?;
        writeln!(f, "</svg>")
    }
}

fn text(f: &mut Formatter<'_>, centre: usize, top: usize, number: impl Display) -> fmt::Result {
    writeln!(f, r#"<text x="{centre}" y="{}">{number}</text>"#, top + BASELINE)
}
