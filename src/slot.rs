//! Redis Cluster's hash slots, and a replica's share of them.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

pub(crate) const SLOTS: u16 = 16_384;

pub(crate) fn slot_of(key: &[u8]) -> u16 {
    fred::util::redis_keyslot(key)
}

/// The part of a key that alone decides its slot, if it has one.
pub(crate) fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

/// One of `count` equal, contiguous ranges of hash slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Partition {
    index: u16,
    count: u16,
}

impl Partition {
    pub(crate) const WHOLE: Self = Self { index: 0, count: 1 };

    pub(crate) fn slots(self) -> Range<u16> {
        let edge = |index: u16| (u32::from(index) * u32::from(SLOTS) / u32::from(self.count)) as u16;
        edge(self.index)..edge(self.index + 1)
    }

    pub(crate) fn holds(self, key: &[u8]) -> bool {
        self == Self::WHOLE || self.slots().contains(&slot_of(key))
    }

    pub(crate) fn overlaps(self, slots: &Range<u16>) -> bool {
        self.slots().start < slots.end && slots.start < self.slots().end
    }
}

impl FromStr for Partition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        match numbers {
            Some((index, count)) if index < count && count <= SLOTS => Ok(Self { index, count }),
            _ => Err(format!("{text:?} is not a partition; write index/count, counting from 0, such as 0/2")),
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_cover_every_slot_once() {
        for count in [1, 2, 3, 7, 1000, SLOTS] {
            let slots = (0..count).flat_map(|index| Partition { index, count }.slots());
            assert!(slots.eq(0..SLOTS), "{count} partitions");
        }
    }

    #[test]
    fn an_index_counts_from_zero() {
        assert_eq!("1/2".parse(), Ok(Partition { index: 1, count: 2 }));
        for wrong in ["2/2", "0/0", "1", "-1/2", "0/20000"] {
            assert!(wrong.parse::<Partition>().is_err(), "{wrong}");
        }
    }
}
