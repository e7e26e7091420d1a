use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{SqlType, Value};

const VALUES: Range<i128> = -5..85;

fn spec(values: Range<i128>, step: i128) -> RangeSpec {
    RangeSpec {
        start: Edge::exact(values.start),
        end: Some(Edge::exact(values.end - 1)),
        step: Some(Step::Fixed(step)),
    }
}

/// The ranges are at the second level, below one of three cases.
fn table(ranges: Ranges) -> Partitioning {
    let levels = [Rule::Cases(3), Rule::Ranges(ranges)].map(|rule| (String::new(), rule, 0));
    Partitioning::new(levels.to_vec(), Vec::new()).unwrap()
}

fn ranges_of(table: &mut Partitioning) -> &mut Ranges {
    let Rule::Ranges(ranges) = &mut table.levels[1].rule else { unreachable!() };
    ranges
}

fn places(table: &mut Partitioning) -> BTreeMap<i128, u64> {
    let place = |value| {
        let number = ranges_of(table).number_of(Value::Exact(value)).map(u64::cast_signed);
        let numbers = [Some(2), number].map(|number| Arc::new(Int64Array::from(vec![number])) as ArrayRef);
        Some((value, table.place(&numbers).unwrap().iter().next()??))
    };
    VALUES.filter_map(place).collect()
}

#[test]
fn internal_numbers_outlast_any_change_and_are_never_reused() {
    for seed in 0..50 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let extras = [Extras::None, Extras::Apart, Extras::Together][seed as usize % 3];
        let mut table = table(Ranges::new(SqlType::Integer, &[spec(20..50, 4)], extras).unwrap());
        let mut dropped = Vec::new();
        for _ in 0..40 {
            let (old, before) = (ranges_of(&mut table).clone(), places(&mut table));
            let mut new = old.clone();
            let (start, number) = (rng.random_range(0..70), rng.random_range(1..=old.count().max(1)));
            new.remove(&(number..number + rng.random_range(0..3)).into());
            if new.add(&[spec(start..start + rng.random_range(1..10), rng.random_range(1..4))], Extras::None).is_err() {
                continue;
            }
            *ranges_of(&mut table) = new.clone();

            let (after, kept, (lost, moved)) = (places(&mut table), table.kept(), old.displaced_by(&new));
            for (value, place) in &before {
                let edge = Edge::exact(*value);
                assert_eq!(lost.spans.contains(&edge), !after.contains_key(value), "seed {seed}");
                assert_eq!(moved.spans.contains(&edge), after.get(value).is_some_and(|new| new != place));
                dropped.extend((!after.values().any(|new| new == place)).then_some(*place));
            }
            assert!(after.values().all(|place| kept.contains(*place)));
            assert!(dropped.iter().all(|place| !kept.contains(*place)), "seed {seed}");

            let wanted = start - 3..start + 12;
            let values =
                ValueSet { spans: (Edge::exact(wanted.start)..Edge::exact(wanted.end)).into(), has_null: false };
            let selected = table.select(&[(2..3).into(), new.numbers_of(&values)]);
            for place in after.values() {
                let is_needed = after.range(wanted.clone()).any(|(_, needed)| needed == place);
                assert_eq!(selected.contains(*place), is_needed, "seed {seed}");
                assert!(!is_needed || selected.bounds().contains(place));
            }
        }
    }
}

#[test]
fn a_level_that_has_used_up_its_bits_takes_no_more_ranges() {
    let level = |room| {
        (String::new(), Rule::Ranges(Ranges::new(SqlType::Integer, &[spec(0..4, 1)], Extras::None).unwrap()), room)
    };
    let mut table = Partitioning::new(vec![level(0); 31], Vec::new()).unwrap();
    ranges_of(&mut table).add(&[spec(4..5, 1)], Extras::None).unwrap();
    assert_eq!(table.check_room().unwrap_err().code, Code::LimitExceeded);
    assert_eq!(Partitioning::new(vec![level(1); 31], Vec::new()).unwrap_err().code, Code::LimitExceeded);
}
