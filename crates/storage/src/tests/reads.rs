//! Reads and unique checks at the sizes that a real store uses.

use amphora_core::{Code, ColumnId, RowId, SqlType, StoredColumn, Uniqueness, Value};
use amphora_disk::SimDisk;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::amp::{Amp, Log};
use super::model::{TYPES, any_value};
use super::rows::{Row, collect, column, rows, sorted, table};
use crate::{ColumnRange, Options};

fn amp_with(options: Options) -> Amp {
    Amp::start(SimDisk::new(0).mount(), options, &mut Log::default()).unwrap()
}

#[test]
fn every_type_survives_full_sized_blocks_pages_and_merges() {
    let (amp, mut rng) = (amp_with(Options { cache_bytes: 0, ..Options::default() }), SmallRng::seed_from_u64(0));
    let mut layout = table(1, Uniqueness::PrimaryIndex);
    layout.columns.extend((3..).zip(TYPES).map(|(id, sql_type)| column(id, sql_type)));
    let mut all = rows(0..20_000);
    all.iter_mut().for_each(|row| row.values.extend(TYPES.map(|sql_type| any_value(&mut rng, sql_type))));
    let (some, others): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|row| row.id.uniqueness.is_multiple_of(3));
    amp.write(&layout, &some, &[]).unwrap();
    amp.write(&layout, &others, &[]).unwrap();
    let deleted: Vec<_> = all.extract_if(.., |row| row.id.uniqueness.is_multiple_of(7)).collect();
    amp.write(&layout, &[], &deleted).unwrap();

    for _before_and_after_merging in 0..2 {
        for row in all.iter().step_by(997) {
            let found = amp.store.lookup(amp.view(amp.now()), layout.storage, &[row.id.hash], &layout.columns, true);
            assert_eq!(collect(found.unwrap()).unwrap(), std::slice::from_ref(row));
        }
        assert!(amp.read(&layout).unwrap() == all);
        assert_eq!(amp.check(&layout), []);
        amp.tidy(amp.now());
    }
    assert_eq!((amp.segment_paths().len(), amp.stored_rows()), (1, all.len()));
}

#[test]
fn rows_too_wide_for_a_page_are_found_again() {
    let (amp, layout) = (amp_with(Options { cache_bytes: 0, ..Options::default() }), table(1, Uniqueness::WholeRow));
    let mut all = rows(0..3000);
    for (number, row) in all.iter_mut().enumerate().step_by(100) {
        row.values[1] = Value::Text(format!("{number:>8}").repeat(40_000));
    }
    amp.write(&layout, &all, &[]).unwrap();
    for row in all.iter().step_by(150) {
        let found = amp.store.lookup(amp.view(amp.now()), layout.storage, &[row.id.hash], &layout.columns, true);
        assert!(collect(found.unwrap()).unwrap() == std::slice::from_ref(row));
    }
    assert!(amp.read(&layout).unwrap() == all);
}

#[test]
fn one_duplicate_is_found_in_a_load_larger_than_the_sort_memory() {
    let kinds =
        [(Uniqueness::PrimaryIndex, "(error 2801)", "Key (4321)"), (Uniqueness::WholeRow, "(error 2802)", "Row (")];
    for (uniqueness, number, detail) in kinds {
        let (amp, layout) =
            (amp_with(Options { sort_memory_bytes: 64 << 10, ..Options::default() }), table(1, uniqueness));
        let refused = |inserts: &[Row]| {
            let error = amp.write(&layout, inserts, &[]).unwrap_err();
            assert!(
                error.to_string().ends_with(number) && error.detail.as_ref().unwrap().starts_with(detail),
                "{error:?}"
            );
        };
        let stored = rows(0..10_000);
        refused(&[stored.clone(), rows([4321])].concat());
        amp.write(&layout, &stored, &[]).unwrap();
        refused(&rows((10_000..20_000).chain([4321])));
        refused(&rows([4321]));
        assert!(amp.read(&layout).unwrap() == stored);
    }
}

#[test]
fn a_set_table_tells_apart_thousands_of_rows_with_one_hash() {
    let amp = amp_with(Options { sort_memory_bytes: 16 << 10, ..Options::default() });
    let layout = table(1, Uniqueness::WholeRow);
    let numbered = |numbers: &[usize]| {
        let mut all = rows(numbers.iter().map(|_| 7));
        all.iter_mut().zip(numbers).for_each(|(row, number)| row.values[1] = Value::Text(number.to_string()));
        all
    };
    let numbers: Vec<_> = (0..5000).collect();
    assert_eq!(
        amp.write(&layout, &numbered(&[&numbers[..], &[99]].concat()), &[]).unwrap_err().code,
        Code::DuplicateRow
    );
    amp.write(&layout, &numbered(&numbers), &[]).unwrap();
    assert_eq!(amp.write(&layout, &numbered(&[4999]), &[]).unwrap_err().code, Code::DuplicateRow);
    amp.write(&layout, &numbered(&[5000]), &[]).unwrap();
}

#[test]
fn a_range_skips_blocks_and_statistics_describe_the_rows() {
    let ((_, amp), mut layout) = (Amp::simulated(0), table(1, Uniqueness::None));
    for start in [0, 100, 200] {
        amp.write(&layout, &rows(start..start + 20), &[]).unwrap();
    }
    amp.write(&layout, &rows([-5]), &[]).unwrap();
    let view = amp.view(amp.now());
    let range = ColumnRange { column: ColumnId(1), min: Some(Value::Exact(100)), max: Some(Value::Exact(150)) };
    let batches = amp.store.scan(view, layout.storage, &[], false, &[range]).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 21);

    layout.columns.push(column(3, SqlType::Date));
    let statistics = amp.store.statistics(view, layout.storage, &layout.columns).unwrap();
    let (key, added) = (&statistics.columns[0], &statistics.columns[2]);
    assert_eq!((statistics.rows, key.nulls, added.nulls), (61, 0, 61));
    assert_eq!((&key.min, &key.max), (&Some(Value::Exact(-5)), &Some(Value::Exact(219))));
    assert!(key.distinct.estimate().abs_diff(61) <= 4);
}

#[test]
fn rows_share_the_long_default_of_an_added_column() {
    let (amp, layout) = (amp_with(Options::default()), table(1, Uniqueness::None));
    amp.write(&layout, &rows(0..2000), &[]).unwrap();
    let added = StoredColumn { fill: Value::Text("x".repeat(60_000)), ..column(3, SqlType::Text) };
    let mut scan =
        amp.store.scan(amp.view(amp.now()), layout.storage, std::slice::from_ref(&added), false, &[]).unwrap();
    let batch = scan.next().unwrap().unwrap();
    assert!(Value::from_array(batch.column(0), 1999).unwrap() == added.fill);
    assert!(batch.get_array_memory_size() < 1 << 20);
}

#[test]
fn a_deleted_row_can_come_back_under_its_old_id() {
    for count in [1, 30] {
        let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::PrimaryIndex));
        let first = rows(0..count);
        let renamed = |Row { id, values }: &Row| Row { id: *id, values: vec![values[0].clone(), Value::Null] };
        let second: Vec<_> = first.iter().map(renamed).collect();
        amp.write(&layout, &first, &[]).unwrap();
        let early = amp.now();
        amp.write(&layout, &[], &first).unwrap();
        amp.write(&layout, &second, &[]).unwrap();
        assert_eq!(amp.read(&layout).unwrap(), second);
        amp.tidy(early);
        assert_eq!(amp.read_in(amp.view(early), &layout).unwrap(), first);
        assert_eq!(amp.read(&layout).unwrap(), second);
        amp.tidy(amp.now());
        assert_eq!((amp.read(&layout).unwrap(), amp.stored_rows()), (second, count as usize));
    }
}

#[test]
fn a_check_finds_misplaced_rows_and_duplicates() {
    for count in [2, 30] {
        let ((_, amp), layout) = (Amp::simulated(0), table(1, Uniqueness::None));
        amp.write(&layout, &rows((0..count).chain([1])), &[]).unwrap();
        assert_eq!(amp.check(&layout), []);
        assert_eq!(amp.check(&table(1, Uniqueness::PrimaryIndex))[0].code, Code::DuplicateKey);

        let mut misplaced = rows(100..100 + count);
        misplaced[0].id = RowId { hash: misplaced[1].id.hash, ..misplaced[0].id };
        amp.write(&layout, &sorted(misplaced), &[]).unwrap();
        assert!(amp.check(&layout)[0].detail.as_ref().unwrap().contains("but its primary index hashes to"));
    }
}
