//! Fits long lines to the terminal.

use console::{Term, measure_text_width};

/// Where a line goes on if its last column starts too far to the right.
const INDENT: usize = 6;

/// On a terminal, a long line goes on under its last column. A pipe gets whole lines.
pub fn fitted(text: &str) -> String {
    match Term::stdout().size_checked() {
        Some((_, columns)) => text.lines().map(|line| wrapped(line, columns.into())).collect::<Vec<_>>().join("\n"),
        None => text.to_owned(),
    }
}

fn wrapped(line: &str, columns: usize) -> String {
    // A command has to stay in one piece to be pasted.
    if measure_text_width(line) <= columns || console::strip_ansi_codes(line).trim_start().starts_with("Do") {
        return line.to_owned();
    }
    let last_column = line.rfind("  ").map_or(0, |gap| measure_text_width(&line[..gap + 2]));
    let indent = if last_column > 2 && last_column * 3 <= columns * 2 { last_column } else { INDENT };
    let (mut text, mut width) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        if width > indent && width + measure_text_width(word.trim_end()) > columns {
            text = format!("{}\n{:indent$}", text.trim_end(), "");
            width = indent;
        }
        text += word;
        width += measure_text_width(word);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_goes_on_under_its_last_column() {
        assert_eq!(
            wrapped("10:00  \x1b[31mone\x1b[0m two three four", 14),
            "10:00  \x1b[31mone\x1b[0m two\n       three\n       four"
        );
        assert_eq!(wrapped("  Do:  nodewarden release n1", 14), "  Do:  nodewarden release n1");
    }
}
