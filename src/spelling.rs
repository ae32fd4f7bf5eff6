//! Suggestions for misspelt keys and annotations.

/// The least similarity for a suggestion. A less similar word misleads more often than it helps.
const LEAST_SIMILARITY: f64 = 0.5;

/// The known word that `word` most resembles, if any is close. The first wins a tie.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        // The edit distance is quadratic, and a much longer word cannot be close.
        .filter(|candidate| word.len() / 2 <= candidate.len())
        .map(|it| (strsim::normalized_damerau_levenshtein(&word, it), it))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    const KNOWN: [&str; 3] = ["auth-url", "user-id", "username"];

    #[test]
    fn a_typo_finds_the_word_that_was_meant() {
        assert_eq!(nearest("AUTH_URL", KNOWN), Some("auth-url"));
        assert_eq!(nearest("user-name", KNOWN), Some("username"));
    }

    #[test]
    fn an_unrelated_word_gets_no_suggestion() {
        assert_eq!(nearest("colour", KNOWN), None);
    }
}
