//! Rate limits, by the generic cell rate algorithm on the engine's time.
//!
//! Starts are spread evenly. A small burst is allowed only so that a timer that fires late costs no rate.
//! A limit's whole state is the time at which its last start was due, so the rate can change at any moment.

use std::time::Duration;

use foldhash::HashMap;

use super::moment::Moment;
use crate::settings::rate::Rate;

/// How late a timer may fire at no cost.
const SLACK: Duration = Duration::from_millis(20);
/// From this interval on, a late timer costs too little to be worth a burst.
const SLOW: Duration = Duration::from_millis(200);
/// How many of the latest keys a limit is sure to remember. They just fit a table of 2^20 places.
pub(super) const KEYS_REMEMBERED: usize = 900_000;

#[derive(Clone, Copy)]
struct Quota {
    interval: Duration,
    /// How long before it is due a start is allowed.
    tolerance: Duration,
}

impl Quota {
    fn new(rate: Rate) -> Self {
        let interval = (rate.period / rate.count.max(1)).max(Duration::from_nanos(1));
        let extra_starts = if interval < SLOW {
            (SLACK.div_duration_f64(interval) as u32).max(2) - 1
        } else {
            0
        };
        Self {
            interval,
            tolerance: interval * extra_starts,
        }
    }

    /// When the start after the one that was due at `last_due` is due, if it is allowed `now`. Otherwise
    /// the error says when it will be.
    #[inline]
    fn get_next_due(self, last_due: Option<Moment>, now: Moment) -> Result<Moment, Moment> {
        let due = last_due.map_or(now, |last_due| now.max(last_due + self.interval));
        match (due - now).saturating_sub(self.tolerance) {
            Duration::ZERO => Ok(due),
            delay => Err(now + delay),
        }
    }
}

/// One limit.
pub(crate) struct Limiter {
    quota: Quota,
    last_due: Option<Moment>,
}

impl Limiter {
    pub fn new(rate: Rate) -> Self {
        Self {
            quota: Quota::new(rate),
            last_due: None,
        }
    }

    pub fn set_rate(&mut self, rate: Rate) {
        self.quota = Quota::new(rate);
    }

    /// Says whether there is a permit, or else when to ask again.
    #[inline]
    pub fn check(&self, now: Moment) -> Result<(), Moment> {
        self.quota.get_next_due(self.last_due, now).map(drop)
    }

    /// Takes the permit that [`check`](Self::check) has found.
    #[inline]
    pub fn spend(&mut self, now: Moment) {
        let due = self.quota.get_next_due(self.last_due, now);
        debug_assert!(due.is_ok(), "a call started without a permit");
        self.last_due = due.ok().or(self.last_due);
    }
}

/// The same limit for each key. A whole generation of keys is forgotten at once, so none is ever searched.
pub(crate) struct KeyedLimiter {
    quota: Quota,
    /// When each key's last start was due.
    young: HashMap<u64, Moment>,
    old: HashMap<u64, Moment>,
    /// When `young` last became `old`.
    aged_at: Moment,
    /// The most keys in a generation.
    room: usize,
    overflowed: bool,
}

impl KeyedLimiter {
    pub fn new(rate: Rate, now: Moment) -> Self {
        Self {
            quota: Quota::new(rate),
            young: HashMap::default(),
            old: HashMap::default(),
            aged_at: now,
            room: KEYS_REMEMBERED,
            overflowed: false,
        }
    }

    pub fn set_rate(&mut self, rate: Rate) {
        self.quota = Quota::new(rate);
    }

    /// Takes one of the key's permits, or says when to ask again.
    pub fn try_start(&mut self, key: u64, now: Moment) -> Result<(), Moment> {
        if self.young.len() >= self.room {
            self.overflowed |= !self.is_old_generation_idle(now);
            self.age(now);
        }
        let last_due = self.young.get(&key).or_else(|| self.old.get(&key));
        let due = self.quota.get_next_due(last_due.copied(), now)?;
        self.young.insert(key, due);
        Ok(())
    }

    /// Frees idle keys, and says whether any others had to be forgotten since the last call.
    pub fn forget_idle(&mut self, now: Moment) -> bool {
        if self.is_old_generation_idle(now) {
            self.age(now);
        }
        std::mem::take(&mut self.overflowed)
    }

    /// Whether its keys have all their permits back, and so do not differ from new ones.
    fn is_old_generation_idle(&self, now: Moment) -> bool {
        self.old.is_empty() || now >= self.aged_at + self.quota.tolerance + self.quota.interval
    }

    fn age(&mut self, now: Moment) {
        (self.old, self.aged_at) = (std::mem::take(&mut self.young), now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment(5_000_000_000);

    fn after(millis: u64) -> Moment {
        START + Duration::from_millis(millis)
    }

    fn try_start(limiter: &mut Limiter, now: Moment) -> Result<(), Moment> {
        limiter.check(now).map(|()| limiter.spend(now))
    }

    #[test]
    fn a_rate_is_held_although_timers_fire_late() {
        let mut random = fastrand::Rng::with_seed(1);
        for per_second in [2, 6, 100, 777, 20_000] {
            let mut limiter = Limiter::new(Rate::per_second(per_second));
            let (mut now, mut starts) = (START, 0.0);
            while now < after(10_000) {
                match try_start(&mut limiter, now) {
                    Ok(()) => starts += 1.0,
                    Err(again) => {
                        assert!(again > now);
                        now = again + Duration::from_micros(random.u64(..6_000));
                    }
                }
            }
            let share = starts / 10.0 / f64::from(per_second);
            assert!((0.98..1.02).contains(&share), "{per_second}/s: {share}");
        }
    }

    #[test]
    fn a_long_rest_saves_up_only_a_small_burst() {
        for (per_second, burst) in [(1, 1), (5, 1), (10, 2), (100, 2), (20_000, 400)] {
            let mut limiter = Limiter::new(Rate::per_second(per_second));
            let starts = (0..).take_while(|_| try_start(&mut limiter, after(60_000)).is_ok());
            assert_eq!(starts.count(), burst);
        }
    }

    #[test]
    fn a_refusal_names_the_first_moment_that_works() {
        let mut limiter = Limiter::new(Rate::per_minute(1));
        assert_eq!(try_start(&mut limiter, after(10)), Ok(()));
        assert_eq!(try_start(&mut limiter, after(60_009)), Err(after(60_010)));
        assert_eq!(try_start(&mut limiter, after(60_010)), Ok(()));
    }

    #[test]
    fn a_throttled_key_does_not_delay_another() {
        let mut limiter = KeyedLimiter::new(Rate::per_second(1), START);
        assert_eq!(limiter.try_start(1, START), Ok(()));
        assert_eq!(limiter.try_start(1, START), Err(after(1_000)));
        assert_eq!(limiter.try_start(2, START), Ok(()));
    }

    fn places(limiter: &KeyedLimiter) -> usize {
        limiter.young.capacity() + limiter.old.capacity()
    }

    #[test]
    fn idle_keys_are_forgotten_and_busy_ones_are_not() {
        let mut limiter = KeyedLimiter::new(Rate::per_second(1), START);
        (0..10_000).for_each(|key| limiter.try_start(key, START).unwrap());
        for millis in [0, 500, 999] {
            assert!(!limiter.forget_idle(after(millis)));
            assert_eq!(limiter.try_start(1, after(millis)), Err(after(1_000)));
        }
        limiter.try_start(7, after(2_500)).unwrap();
        assert!(!limiter.forget_idle(after(3_000)));
        assert_eq!(limiter.try_start(7, after(3_000)), Err(after(3_500)));
        assert!(places(&limiter) < 10);
    }

    #[test]
    fn a_long_period_keeps_only_the_latest_keys_and_says_so() {
        let mut limiter = KeyedLimiter::new(Rate::new(1, Duration::from_secs(86_400)), START);
        limiter.room = 100;
        for key in 0..10_000 {
            assert_eq!(limiter.try_start(key, START), Ok(()));
            assert!(limiter.try_start(key.saturating_sub(99), START).is_err());
            assert!(places(&limiter) < 250);
        }
        assert!(limiter.forget_idle(START) && !limiter.forget_idle(START));
    }
}
