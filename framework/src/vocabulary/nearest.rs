//! Finds the name that a misspelt one was meant to be.

/// The candidate that is fewest edits from `name`, unless even that is too far to be a slip.
pub(crate) fn nearest<T: AsRef<str>>(
    name: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let name = name.to_lowercase();
    let distance = |candidate: &T| strsim::osa_distance(&name, &candidate.as_ref().to_lowercase());
    let best = candidates.into_iter().min_by_key(distance)?;
    (distance(&best) <= name.len().div_ceil(3).min(6)).then_some(best)
}
