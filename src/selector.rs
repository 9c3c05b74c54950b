//! Path globs that choose topics.

use std::str::FromStr;

use crate::topic::is_reserved;

/// A path with at most one `*` in each segment, and optionally `**` as its last segment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Selector(Box<str>);

impl Selector {
    /// The text that every selected topic starts with.
    pub(crate) fn literal_prefix(&self) -> &str {
        self.0.split('*').next().unwrap_or_default()
    }

    /// Whether a walk through sorted topics, begun at the literal prefix, must go on at `topic`.
    pub(crate) fn may_match_from(&self, topic: &str) -> bool {
        self.0.split_once('*').map_or(*self.0 == *topic, |(prefix, _)| topic.starts_with(prefix))
    }

    pub(crate) fn matches(&self, topic: &str) -> bool {
        let mut segments = topic.split('/');
        for wanted in self.0.split('/') {
            let Some(segment) = segments.next() else { return false };
            let matches = match wanted.split_once('*') {
                Some((_, "*")) => return true,
                Some((head, tail)) => segment.strip_prefix(head).is_some_and(|rest| rest.ends_with(tail)),
                None => segment == wanted,
            };
            if !matches {
                return false;
            }
        }
        segments.next().is_none()
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = if text == "**" { "*" } else { text.strip_suffix("/**").unwrap_or(text) };
        for segment in path.split('/') {
            if segment.is_empty() {
                return Err("a selector has no empty segments; everything below `a` is `a/**`".into());
            }
            if segment.matches('*').count() > 1 {
                return Err("a selector has at most one `*` in each segment, and `**` only as its last".into());
            }
            if let Some(wrong) = segment.chars().find(|&c| is_reserved(c) && !matches!(c, '*' | '~')) {
                return Err(format!(
                    "a selector's only wildcards are `*` and `**`; topics spell {wrong:?} as {}",
                    crate::topic_segment(wrong.to_string().as_bytes())
                ));
            }
        }
        Ok(Self(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pattern::Pattern;

    #[test]
    fn stars_stay_within_a_segment_and_a_double_star_takes_all_below() {
        for (selector, topic, expected) in [
            ("a/**", "a/b/c", true),
            ("a/**", "a", false),
            ("a/**", "ab/c", false),
            ("**", "a", true),
            ("a/*", "a/b/c", false),
            ("a/*/c", "a/b/c", true),
            ("ab*ba", "aba", false),
            ("a/b~2Fc", "a/b~2Fc", true),
            ("a", "A", false),
        ] {
            assert_eq!(selector.parse::<Selector>().unwrap().matches(topic), expected, "{selector} on {topic}");
        }
    }

    #[test]
    fn other_syntax_is_refused() {
        for wrong in ["", "a/", "/**", "**/a", "**/**", "a**", "*a*", "a?", "[a]", "a/#", "a/+", "a\n"] {
            assert!(wrong.parse::<Selector>().is_err(), "{wrong:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(1024))]
        #[test]
        fn matching_equals_a_glob_on_each_segment(
            text in r"([ab]?\*[ab]?|[ab]{1,2})(/([ab]?\*[ab]?|[ab]{1,2})){0,2}",
            topic in "[ab]{1,2}(/[ab]{1,2}){0,2}",
        ) {
            let expected = text.split('/').count() == topic.split('/').count()
                && text.split('/').zip(topic.split('/')).all(|(glob, part)| Pattern::new(glob).matches(part.as_bytes()));
            let selector: Selector = text.parse().unwrap();
            prop_assert_eq!(selector.matches(&topic), expected);
            prop_assert!(!expected || topic.starts_with(selector.literal_prefix()));
        }
    }
}
