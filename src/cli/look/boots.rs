//! What measured boot times say about a timeout.

use serde::Serialize;

/// With fewer finished boots, the slowest so far says little about the next.
pub const ENOUGH: usize = 20;
const MAX_BUCKETS: u32 = 10;
const STEPS: [u32; 11] = [5, 10, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600];

/// Seconds, each list sorted.
#[derive(Default)]
pub struct Boots {
    pub finished: Vec<u32>,
    /// How long each had run when a timeout ended it.
    pub cut_short: Vec<u32>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Bucket {
    pub from_seconds: u32,
    pub to_seconds: u32,
    pub boots: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    TooFew,
    /// Half as long again as nearly all boots take.
    Fit(u32),
    /// Boots run up to the timeout, so those that it cut short were probably just slow.
    Longer(u32),
    /// Those cut short were far behind all others. They probably hung, but we cannot know, so it gets no shorter.
    Keep(u32),
}

impl Advice {
    pub fn seconds(self) -> Option<u32> {
        match self {
            Self::TooFew => None,
            Self::Fit(seconds) | Self::Longer(seconds) | Self::Keep(seconds) => Some(seconds),
        }
    }
}

impl Boots {
    /// The Kaplan-Meier estimate, in which a boot that was cut short counts as one that takes at least that long.
    /// Absent if too many were cut short to tell.
    pub fn percentile(&self, percent: u32) -> Option<u32> {
        let mut unfinished = 1.0;
        self.finished.iter().enumerate().find_map(|(done, &seconds)| {
            let cut_later = self.cut_short.len() - self.cut_short.partition_point(|&cut| cut < seconds);
            unfinished *= 1.0 - 1.0 / (self.finished.len() - done + cut_later) as f64;
            (unfinished * 100.0 <= f64::from(100 - percent) + 1e-6).then_some(seconds)
        })
    }

    pub fn advice(&self) -> Advice {
        let minutes = |seconds: u32| seconds.div_ceil(60).saturating_mul(60);
        let with_margin = |seconds: u32| minutes(seconds.saturating_add((seconds / 2).max(120)));
        let Some(&slowest) = self.finished.last().filter(|_| self.finished.len() >= ENOUGH) else {
            return Advice::TooFew;
        };
        if let Some(p99) = self.percentile(99) {
            return Advice::Fit(with_margin(p99));
        }
        // A timeout is noticed a little after it runs out.
        let limit = self.cut_short.last().map_or(slowest, |cut| cut / 60 * 60).max(slowest);
        if with_margin(slowest) > limit { Advice::Longer(with_margin(limit)) } else { Advice::Keep(limit) }
    }

    /// Of the finished boots.
    pub fn histogram(&self) -> Vec<Bucket> {
        let Some((&first, &last)) = self.finished.first().zip(self.finished.last()) else { return Vec::new() };
        let fitting = STEPS.into_iter().find(|step| last / step - first / step < MAX_BUCKETS);
        let step = fitting.unwrap_or(last / MAX_BUCKETS + 1);
        let below = |seconds| self.finished.partition_point(|&boot| boot < seconds);
        let bucket = |from: u32| {
            let to = from.saturating_add(step);
            Bucket { from_seconds: from, to_seconds: to, boots: below(to) - below(from) }
        };
        (first / step..=last / step).map(|n| bucket(n * step)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 boots of 201 to 300 seconds.
    fn boots(cut_short: &[u32]) -> Boots {
        Boots { finished: (201..=300).collect(), cut_short: cut_short.into() }
    }

    #[test]
    fn boots_that_were_cut_short_count_as_slower_than_the_rest() {
        let percentiles = |boots: Boots| [50, 90, 99].map(|percent| boots.percentile(percent));
        assert_eq!(percentiles(boots(&[])), [Some(250), Some(290), Some(299)]);
        assert_eq!(percentiles(boots(&[300; 10])), [Some(255), Some(299), None]);
        // An earlier, shorter timeout says only that they took longer than that.
        assert_eq!(percentiles(boots(&[100; 10])), percentiles(boots(&[])));
    }

    #[test]
    fn a_timeout_that_cuts_boots_short_is_never_shortened() {
        assert_eq!(boots(&[]).advice(), Advice::Fit(480));
        assert_eq!(boots(&[305; 10]).advice(), Advice::Longer(480));
        assert_eq!(boots(&[425; 10]).advice(), Advice::Longer(660));
        assert_eq!(boots(&[1804; 10]).advice(), Advice::Keep(1800));
        assert_eq!(Boots { finished: vec![200; ENOUGH - 1], cut_short: vec![300; 50] }.advice(), Advice::TooFew);
    }

    #[test]
    fn every_boot_is_in_one_bucket() {
        for finished in [vec![7], (201..=300).collect(), vec![0, 60, 4_000_000]] {
            let buckets = Boots { finished: finished.clone(), cut_short: Vec::new() }.histogram();
            assert!(buckets.len() <= MAX_BUCKETS as usize);
            assert_eq!(buckets.iter().map(|bucket| bucket.boots).sum::<usize>(), finished.len());
        }
    }
}
