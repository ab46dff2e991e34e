//! A drawing as text.

use std::fmt;

use super::Drawing;

impl fmt::Display for Drawing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, margin) = (self.cell_width, self.row_number_width().max(2));
        let indent = " ".repeat(margin);
        let rule = format!("+{}", "-".repeat(width + 2)).repeat(self.columns());

        write!(f, "{}\n{indent} ", self.title)?;
        (0..self.columns()).try_for_each(|column| write!(f, "   {column:width$}"))?;
        writeln!(f, "\n{indent}  {rule}+")?;
        for row in 0..self.rows {
            write!(f, "{row:margin$}  ")?;
            self.row(row).try_for_each(|offset| write!(f, "| {offset:width$} "))?;
            writeln!(f, "|\n{indent}  {rule}+")?;
        }
        Ok(())
    }
}
