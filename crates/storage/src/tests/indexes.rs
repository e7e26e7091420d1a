//! Non-unique indexes find what a scan finds, whatever has become of their files.

use amphora_core::commit::StorageChange;
use amphora_core::{Code, ColumnId, Layout, Uniqueness, Value};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::amp::Amp;
use super::model::{TYPES, any_value};
use super::rows::{Row, collect, column, rows, table};
use crate::IndexSearch;

const INDEXED: usize = 2;

fn index_files(amp: &Amp) -> Vec<String> {
    amp.segment_paths().into_iter().filter(|path| !path.ends_with(".parquet")).collect()
}

fn find(amp: &Amp, layout: &Layout, search: &IndexSearch) -> Vec<Row> {
    collect(amp.store.search(amp.view(amp.now()), layout.storage, search, &layout.columns, true).unwrap()).unwrap()
}

fn equal_to(layout: &Layout, value: &Value) -> IndexSearch {
    let key = layout.columns[INDEXED].clone();
    IndexSearch::equal(vec![key.clone()], &[vec![value.to_array(key.sql_type, 1).unwrap()]]).unwrap()
}

/// Rows whose indexed column holds their key's last two digits.
fn numbered(keys: std::ops::Range<i64>) -> (Layout, Vec<Row>) {
    let mut layout = Layout { index_keys: vec![vec![ColumnId(3)]], ..table(1, Uniqueness::None) };
    layout.columns.push(column(3, amphora_core::SqlType::Integer));
    let mut all = rows(keys);
    for row in &mut all {
        let Value::Exact(key) = row.values[0] else { unreachable!() };
        row.values.push(Value::Exact(key % 100));
    }
    (layout, all)
}

fn assert_finds_sevens(amp: &Amp, layout: &Layout) {
    let mut expected = amp.read(layout).unwrap();
    expected.retain(|row| row.values[INDEXED] == Value::Exact(7));
    assert!(!expected.is_empty());
    assert_eq!(find(amp, layout, &equal_to(layout, &Value::Exact(7))), expected);
}

#[test]
fn a_search_misses_no_value_of_any_type() {
    for (seed, sql_type) in (0..).zip(TYPES) {
        let ((_, amp), mut rng) = (Amp::simulated(seed), SmallRng::seed_from_u64(seed));
        let mut layout = Layout { index_keys: vec![vec![ColumnId(3)]], ..table(1, Uniqueness::None) };
        layout.columns.push(column(3, sql_type));
        amp.change(StorageChange::SetLayout(layout.clone()));
        let mut all = rows(0..403);
        all.iter_mut().for_each(|row| row.values.push(any_value(&mut rng, sql_type)));
        amp.write(&layout, &all[..400], &[]).unwrap();
        amp.write(&layout, &all[400..], &all[..3]).unwrap();

        let live = amp.read(&layout).unwrap();
        for _ in 0..20 {
            let [min, max] = [(); 2].map(|()| &live[rng.random_range(0..live.len())].values[INDEXED]);
            let mut cases = vec![(equal_to(&layout, min), min)];
            if *min != Value::Null && *max != Value::Null {
                cases.push((
                    IndexSearch::between(vec![layout.columns[INDEXED].clone()], Some(min), Some(max)).unwrap(),
                    max,
                ));
            }
            for (search, max) in cases {
                let found: Vec<_> = find(&amp, &layout, &search).iter().map(|row| row.id).collect();
                let mut wanted = live.iter().filter(|row| (min..=max).contains(&&row.values[INDEXED]));
                assert!(wanted.all(|row| found.contains(&row.id)), "{sql_type:?} from {min:?} to {max:?}");
                assert!(found.iter().all(|id| live.iter().any(|row| row.id == *id)));
            }
        }
        assert_eq!(amp.check(&layout), []);
    }
}

#[test]
fn files_follow_their_segments_and_go_with_their_index() {
    let ((sim, amp), (layout, all)) = (Amp::simulated(0), numbered(0..600));
    let plain = Layout { index_keys: Vec::new(), ..layout.clone() };
    amp.change(StorageChange::SetLayout(plain.clone()));
    amp.write(&plain, &all[..300], &[]).unwrap();
    assert_finds_sevens(&amp, &layout);

    amp.change(StorageChange::SetLayout(layout.clone()));
    amp.write(&layout, &all[300..], &all[..100]).unwrap();
    amp.flush(amp.now()).unwrap();
    sim.crash();
    let amp = amp.restart(&sim);
    assert_finds_sevens(&amp, &layout);
    amp.tidy(amp.now());
    assert_finds_sevens(&amp, &layout);
    assert_eq!(2 * index_files(&amp).len(), amp.segment_paths().len());

    amp.change(StorageChange::SetLayout(plain));
    amp.tidy(amp.now());
    assert_eq!(index_files(&amp), [""; 0]);
}

#[test]
fn a_flipped_byte_changes_no_answer_and_a_check_finds_it() {
    let ((sim, amp), (layout, all)) = (Amp::simulated(0), numbered(0..20));
    amp.change(StorageChange::SetLayout(layout.clone()));
    amp.write(&layout, &all, &[]).unwrap();
    amp.flush(amp.now()).unwrap();
    let (path, size) = sim.files().into_iter().find(|(path, _)| path.ends_with(".index")).unwrap();
    for offset in (0..size).step_by(3) {
        let copy = sim.duplicate();
        assert!(copy.flip_byte(&path, offset));
        let amp = amp.restart(&copy);
        let problems = amp.check(&layout);
        assert!(
            matches!(&problems[..], [only] if only.code == Code::Corrupt && only.message.contains(&path)),
            "{problems:?}"
        );
        assert_finds_sevens(&amp, &layout);
    }
}
