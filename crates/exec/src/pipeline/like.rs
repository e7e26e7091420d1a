//! Matches LIKE patterns whose only wildcard is `%`, by looking for their pieces in turn. Arrow would use a regex.

use memchr::memmem::Finder;

pub struct Pattern {
    prefix: Vec<u8>,
    pieces: Vec<Finder<'static>>,
    suffix: Vec<u8>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Option<Self> {
        let (prefix, rest) = pattern.split_once('%').filter(|_| !pattern.contains(['_', '\\']))?;
        let (middle, suffix) = rest.rsplit_once('%').unwrap_or(("", rest));
        let pieces = middle.split('%').filter(|piece| !piece.is_empty()).map(|piece| Finder::new(piece).into_owned());
        Some(Self { prefix: prefix.into(), pieces: pieces.collect(), suffix: suffix.into() })
    }

    pub fn matches(&self, text: &str) -> bool {
        let middle =
            text.as_bytes().strip_prefix(&self.prefix[..]).and_then(|rest| rest.strip_suffix(&self.suffix[..]));
        let after = |rest: &'_ [u8], piece: &Finder| piece.find(rest).map(|at| at + piece.needle().len());
        middle
            .and_then(|middle| self.pieces.iter().try_fold(middle, |rest, piece| Some(&rest[after(rest, piece)?..])))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;
    use arrow::compute::like;

    use super::*;

    /// Every string of up to `length` of these letters.
    fn words(letters: &[char], length: usize) -> Vec<String> {
        let shorter = if length == 0 { Vec::new() } else { words(letters, length - 1) };
        let longer = shorter.iter().flat_map(|word| letters.iter().map(move |letter| format!("{word}{letter}")));
        longer.chain([String::new()]).collect()
    }

    #[test]
    fn agrees_with_arrow() {
        let texts = StringViewArray::from(words(&['a', 'é', '\n'], 4));
        for written in words(&['a', 'é', '%'], 5).iter().filter(|written| written.contains('%')) {
            let pattern = Pattern::new(written).unwrap();
            let expected = like(&texts, &StringViewArray::new_scalar(written)).unwrap();
            assert!(texts.iter().map(|text| text.map(|text| pattern.matches(text))).eq(&expected), "{written}");
        }
    }
}
