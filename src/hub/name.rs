//! A topic's name as the key of a sorted map.

use std::borrow::Borrow;
use std::sync::Arc;

/// Orders as the text does. Its first bytes are inline, since following a pointer for each comparison
/// is most of what an insertion into a large map would cost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    /// Big-endian, and padded with zeros.
    head: [u64; 3],
    pub(super) text: Arc<str>,
}

impl Name {
    pub(super) fn new(text: &Arc<str>) -> Self {
        let mut head = [[0; 8]; 3];
        let (bytes, length) = (head.as_flattened_mut(), text.len().min(24));
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { head: head.map(u64::from_be_bytes), text: text.clone() }
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1024))]
        #[test]
        fn names_order_as_their_texts_do(start in "a{0,26}", a in "[\0aé]{0,4}", b in "[\0aé]{0,4}") {
            let [a, b] = [a, b].map(|end| Arc::from(format!("{start}{end}")));
            prop_assert_eq!(Name::new(&a).cmp(&Name::new(&b)), a.cmp(&b));
        }
    }
}
