//! Finding the valid name that a misspelt one was meant to be.

/// Only this much of a name is compared, as an edit distance costs the product of two lengths.
const COMPARED_CHARS: usize = 100;

/// The name in `valid` that is most like `given`, whatever their letter case; the first one of a tie.
pub fn nearest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| name.chars().take(COMPARED_CHARS).flat_map(char::to_lowercase).collect::<String>();
    let given = fold(given);
    // The edit distance judges typing slips, and Jaro-Winkler judges abbreviations.
    let likeness = |name: &str| {
        let name = fold(name);
        strsim::normalized_damerau_levenshtein(&given, &name) + strsim::jaro_winkler(&given, &name)
    };
    valid.into_iter().map(|name| (likeness(name), name)).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// The end of a message about an unknown name: ``; the nearest is `name` ``, or nothing when no name is valid.
pub fn hint<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    nearest(given, valid).map(|name| format!("; the nearest is {}", quoted(name))).unwrap_or_default()
}

/// A user's name for something, in backticks and safe to print on a terminal.
pub fn quoted(name: &str) -> String {
    format!("`{}`", printable(name))
}

/// `text` with its control characters written as escapes, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_was_meant() {
        let valid = ["lookup", "cnn-target", "cnn-union", "cnn-two-stage", "epochs", "epsilon", "negatives"];
        for (given, meant) in [
            ("cnn-2-stage", "cnn-two-stage"),
            ("CNN_UNION", "cnn-union"),
            ("lokoup", "lookup"),
            ("epoch", "epochs"),
            ("neg", "negatives"),
        ] {
            assert_eq!(nearest(given, valid), Some(meant));
        }
        assert_eq!(hint("x", []), "");
    }

    #[test]
    fn escapes_control_characters_only() {
        assert_eq!(quoted("é\u{1b}[2J\n'\\"), "`é\\u{1b}[2J\\n'\\`");
    }
}
