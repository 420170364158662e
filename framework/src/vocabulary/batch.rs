//! Several records in one handler call, each with an outcome of its own.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::display::debug_as_name;
use super::failure::{Failure, FailureClass, PlainFailure};
use super::record::Record;

/// The records of one call of a [`BatchHandler`](crate::BatchHandler).
///
/// A batch holds *runs*: records that must keep their order, such as those of one key, stand in
/// that order. When a record [fails](Self::fail) and is to be retried, the later records of its run
/// count as not done and run again after it. **Order therefore holds only if the handler stops a run
/// there**, which `for record in &batch` does by itself. A bulk call that cannot stop part-way
/// should be all or nothing, or use [`Batching::one_per_key`](crate::Batching::one_per_key).
///
/// A run goes on after a record that is skipped, and after a dead letter unless that
/// [holds its key](crate::DeadLetters::hold_key).
///
/// ```
/// use highmark::{Batch, Failure};
/// # async fn store(_: &str) -> std::io::Result<()> { Ok(()) }
///
/// async fn store_each(lines: Batch<String>) -> Result<(), Failure> {
///     for line in &lines {
///         if let Err(error) = store(line).await {
///             lines.fail(line, error);
///         }
///     }
///     Ok(())
/// }
/// ```
pub struct Batch<T> {
    pub(crate) records: Vec<Record<T>>,
    pub(crate) marks: Arc<Marks>,
}

impl<T> Batch<T> {
    /// Every record, for a bulk call.
    pub fn records(&self) -> &[Record<T>] {
        &self.records
    }

    /// How many records the batch holds. There is always at least one.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The records in order, less those whose run a failure has stopped by then.
    pub fn iter(&self) -> BatchIter<'_, T> {
        BatchIter {
            records: self.records.iter(),
            marks: &self.marks,
        }
    }

    /// Fails one record. The others share the handler's own result.
    ///
    /// # Panics
    ///
    /// If the record is from another batch. The whole batch is then retried.
    pub fn fail(&self, record: &Record<T>, failure: impl Into<Failure>) {
        let own = self
            .records
            .binary_search_by_key(&record.place, |own| own.place)
            .is_ok_and(|at| {
                let own = &self.records[at].raw;
                Arc::ptr_eq(&own.chunk, &record.raw.chunk) && own.index == record.raw.index
            });
        assert!(own, "{record:?} is not part of this batch");
        self.marks.fail(record.place, failure.into().into());
    }
}

impl<T> Drop for Batch<T> {
    fn drop(&mut self) {
        self.marks.stop_unvisited_records();
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.records).finish()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a Record<T>;
    type IntoIter = BatchIter<'a, T>;

    fn into_iter(self) -> BatchIter<'a, T> {
        self.iter()
    }
}

/// The iterator of [`Batch::iter`].
pub struct BatchIter<'a, T> {
    records: std::slice::Iter<'a, Record<T>>,
    marks: &'a Marks,
}

debug_as_name!(BatchIter<'a, T>);

impl<'a, T> Iterator for BatchIter<'a, T> {
    type Item = &'a Record<T>;

    fn next(&mut self) -> Option<&'a Record<T>> {
        let next = (self.records).find(|record| !self.marks.is_stopped(record.place));
        let index = next.map_or(u32::MAX, |record| record.place);
        self.marks.last_visited.store(index, Relaxed);
        next
    }
}

/// The runs of a batch. A run's records are adjacent.
pub(crate) struct Runs {
    /// For each record of the call, the index of the first record of its run.
    pub first_indexes: Box<[u32]>,
    pub stops_at_dead_letter: bool,
}

/// The failures of single records in a batch. It is shared, so it outlives the handler and its layers.
pub(crate) struct Marks {
    runs: Runs,
    /// At the first place of each run, the earliest place in the run that has failed. Made by the first failure.
    stops: OnceLock<Box<[AtomicU32]>>,
    /// The index of the record at which the handler left its last loop, or `u32::MAX` if it did not leave one.
    last_visited: AtomicU32,
    failures: Mutex<Vec<(u32, PlainFailure)>>,
}

impl Marks {
    pub fn new(runs: Runs) -> Self {
        Self {
            runs,
            stops: OnceLock::new(),
            last_visited: AtomicU32::new(u32::MAX),
            failures: Mutex::default(),
        }
    }

    pub fn fail(&self, place: u32, failure: PlainFailure) {
        let stops_run = match failure.class {
            FailureClass::Skip => false,
            FailureClass::DeadLetter => self.runs.stops_at_dead_letter,
            _ => true,
        };
        if stops_run {
            self.stop_run(place, place);
        }
        self.failures.lock().push((place, failure));
    }

    /// Stops the run of the record at `index`, for the records after `last_index`.
    fn stop_run(&self, index: u32, last_index: u32) {
        let indexes = self.runs.first_indexes.iter();
        let none = || indexes.map(|_| AtomicU32::new(u32::MAX)).collect();
        self.stops.get_or_init(none)[self.run_of(index)].fetch_min(last_index, Relaxed);
    }

    /// A handler that leaves its loop at a dead letter has not handled the records behind it.
    fn stop_unvisited_records(&self) {
        let last_visited = self.last_visited.load(Relaxed);
        if last_visited == u32::MAX {
            return;
        }
        for (index, failure) in self.failures.lock().iter() {
            if failure.class == FailureClass::DeadLetter {
                self.stop_run(*index, last_visited.max(*index));
            }
        }
    }

    #[inline]
    pub fn is_stopped(&self, place: u32) -> bool {
        let stops = self.stops.get();
        stops.is_some_and(|stops| stops[self.run_of(place)].load(Relaxed) < place)
    }

    pub fn has_failed(&self, place: u32) -> bool {
        self.failures.lock().iter().any(|(at, _)| *at == place)
    }

    /// One failure for each place that has any, in order of place. A skip yields to any other class.
    pub fn take(&self) -> Vec<(u32, PlainFailure)> {
        let mut failures = std::mem::take(&mut *self.failures.lock());
        failures.sort_by_key(|(place, failure)| (*place, failure.class == FailureClass::Skip));
        failures.dedup_by_key(|(place, _)| *place);
        failures
    }

    fn run_of(&self, place: u32) -> usize {
        self.runs.first_indexes[place as usize] as usize
    }
}
