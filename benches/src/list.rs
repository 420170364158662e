//! A plan in words: who takes part in what, and for about how long.

use std::time::Duration;

use crate::plan::{self, Plan, Turn};
use crate::workload::Variant;

/// For starting the broker, and for each variant's backlog and checks.
const BROKER: Duration = Duration::from_secs(15);
const PREPARATION: Duration = Duration::from_secs(2);

pub fn print(variants: &[Variant], plan: &Plan<'_>) {
    let mut preparation = BROKER;
    for variant in variants {
        let turns: Vec<_> = plan
            .turns()
            .filter(|turn| turn.variant.name == variant.name)
            .collect();
        let names: Vec<_> = variant
            .entries()
            .filter(|&entry| turns.iter().any(|turn| turn.entry() == entry))
            .map(|entry| entry.contestant.name())
            .collect();
        if !turns.is_empty() {
            preparation += PREPARATION;
            let time = minutes(Duration::ZERO, &turns);
            println!("{:24}{time:>13}  {}", variant.name, names.join(", "));
        }
    }
    let together = plan.length_together();
    println!(
        "\nAbout {} on two quiet cores, once built, of which {} go on preparing and {} on turns that overlap.",
        minutes(preparation + together, &Vec::from_iter(&plan.alone)),
        minutes(preparation, &[]),
        minutes(together, &[]),
    );
}

/// A range if some turns may be left out.
fn minutes(besides: Duration, turns: &[&Turn<'_>]) -> String {
    let least = plan::length(turns.iter().copied().filter(|turn| !turn.optional));
    let most = plan::length(turns.iter().copied());
    let [least, most] = [least, most].map(|time| (besides + time).as_secs_f64() / 60.0);
    if least == most {
        format!("{most:.1} min")
    } else {
        format!("{least:.1}–{most:.1} min")
    }
}
