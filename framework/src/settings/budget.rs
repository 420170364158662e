//! The buffer: how it is measured, and how it is divided between the engine and the client.

/// An amount of buffer, in both of its measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    /// One of `parts` equal parts, and never nothing.
    pub fn part(self, parts: usize) -> Self {
        let parts = parts.max(1);
        Self {
            records: (self.records / parts).max(1),
            bytes: (self.bytes / parts).max(1),
        }
    }

    #[inline]
    pub fn is_below(self, limit: Self) -> bool {
        self.records < limit.records && self.bytes < limit.bytes
    }

    /// Applies `combine` to each measure.
    pub fn zip_with(self, other: Self, combine: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            records: combine(self.records, other.records),
            bytes: combine(self.bytes, other.bytes),
        }
    }

    /// How full `limit` is, by the fuller measure.
    pub fn share_of(self, limit: Self) -> f64 {
        f64::max(
            self.records as f64 / limit.records as f64,
            self.bytes as f64 / limit.bytes as f64,
        )
    }
}

impl std::ops::AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

impl std::ops::SubAssign for Load {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.records -= other.records;
        self.bytes -= other.bytes;
    }
}

/// How the pool's buffer is divided.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub Load);

impl Budget {
    pub const DEFAULT: Self = Self(Load {
        records: 100_000,
        bytes: 64 << 20,
    });

    /// For records that the scheduler can choose from, and running ones.
    pub fn window(self) -> Load {
        self.0.part(2)
    }

    /// For records that have been decoded and not yet admitted to the window.
    pub fn prefetch(self) -> Load {
        Load {
            records: self.0.part(4).records,
            bytes: self.0.part(16).bytes,
        }
    }

    /// For the fetcher's undecoded batches and its decompressors. A real one counts only the bytes.
    pub fn client(self) -> Load {
        Load {
            records: self.0.part(4).records,
            bytes: self.0.part(8).bytes * 3,
        }
    }

    /// For the bytes of finished records that share a chunk with unfinished ones.
    pub fn waste(self) -> usize {
        self.0.bytes / 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_make_up_the_buffer_in_both_measures() {
        let budget = Budget::DEFAULT;
        let mut all = budget.window();
        all += budget.prefetch();
        all += budget.client();
        all.bytes += budget.waste();
        assert_eq!(all, budget.0);
    }
}
