//! Keeps other people's text harmless.

/// `text` on one line, with control characters spelled out, cut to about `limit` bytes.
pub fn printable(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for c in text.chars() {
        if line.len() >= limit {
            line.push('…');
            break;
        }
        // The second group reorders or breaks a line without being a control character.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_cuts() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é", 100), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(printable("ééééé", 4), "éé…");
    }
}
