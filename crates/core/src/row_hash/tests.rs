//! The constants here were worked out apart from this code, with the reference XXH3 library. Stored rows
//! depend on them: if one no longer matches, the code is wrong.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{BucketMap, UTC};

fn hashes(column: impl Array + 'static) -> Vec<u32> {
    let rows = column.len();
    row_hashes(&[Arc::new(column)], rows).unwrap()
}

fn decimals(digits: &[i128], scale: i8) -> Decimal128Array {
    Decimal128Array::from(digits.to_vec()).with_precision_and_scale(38, scale).unwrap()
}

fn assert_alike_as(column: impl Array + Clone + 'static, types: &[DataType]) {
    for data_type in types {
        assert_eq!(HashFamily::of(data_type), HashFamily::of(column.data_type()));
        assert_eq!(hashes(cast(&column, data_type).unwrap()), hashes(column.clone()), "as {data_type}");
    }
}

#[test]
fn numbers_have_their_golden_hashes() {
    assert_eq!(
        hashes(Int64Array::from(vec![0, 7, -1, i64::MAX, i64::MIN])),
        [0xc77b3abb, 0x81671e58, 0x5111c7e4, 0xa233cf37, 0x828f2476]
    );
    assert_eq!(hashes(decimals(&[12345, -50, 700], 2)), [0xa8f74b80, 0x01a9bcd4, 0x81671e58]);
    assert_eq!(hashes(decimals(&[1 << 63, 10i128.pow(38) - 1], 0)), [0x1a9bd9a9, 0x2e836ad6]);
    assert_eq!(
        hashes(Float64Array::from(vec![0.0, 1.5, f64::NEG_INFINITY, f64::NAN])),
        [0xc77b3abb, 0x2561a488, 0x966b04ab, 0x0aa61dcf]
    );
}

#[test]
fn other_values_have_their_golden_hashes() {
    assert_eq!(hashes(BooleanArray::from(vec![Some(false), Some(true), None])), [0xc44bdff4, 0xe12ef9d2, 0]);
    assert_eq!(
        hashes(StringViewArray::from(vec!["", "Amphora", " a", "a\t", "ΑΜΦΟΡΕΎΣ", &"Xy".repeat(200)])),
        [0x2d068005, 0x94428597, 0x5a982aa6, 0x89560b22, 0xee34a753, 0xfac7edc5]
    );
    assert_eq!(hashes(BinaryArray::from_vec(vec![b"A\0 "])), [0x4a1b96d9]);
    // 2024-02-29 12:34:56.789012
    assert_eq!(hashes(Date32Array::from(vec![19_782])), [0x075520ea]);
    assert_eq!(hashes(Time64MicrosecondArray::from(vec![45_296_789_012])), [0x4cae8e1b]);
    let moment = TimestampMicrosecondArray::from(vec![1_709_210_096_789_012]);
    assert_eq!(hashes(moment.clone()), [0x9dae5c15]);
    assert_eq!(hashes(moment.with_timezone(UTC)), [0x9dae5c15]);
}

#[test]
fn columns_add_up_in_any_order_and_a_null_adds_nothing() {
    let number: ArrayRef = Arc::new(Int32Array::from(vec![Some(7), Some(7), None]));
    let text: ArrayRef = Arc::new(StringViewArray::from(vec![Some("Amphora"), None, None]));
    let expected = [0x15a9a3f0, 0x81671e58, 0];
    assert_eq!(row_hashes(&[number.clone(), text.clone()], 3).unwrap(), expected);
    assert_eq!(row_hashes(&[text, Arc::new(NullArray::new(3)), number.clone()], 3).unwrap(), expected);
    assert_eq!(row_hashes(&[number.clone(), number.clone()], 3).unwrap(), [0x02ce3cb1, 0x02ce3cb1, 0]);
    assert_eq!(hashes(number.slice(1, 2)), expected[1..]);
}

#[test]
fn case_folding_is_that_of_unicode_16() {
    let every_letter = || '\0'..=char::MAX;
    assert_eq!(every_letter().filter(|letter| fold_case(*letter) != *letter).count(), 1484);
    assert_eq!(text(&String::from_iter(every_letter()), &mut Vec::new()), 0x834e_bf2b_8f77_bb3a);
}

#[test]
fn equal_exact_numbers_hash_alike_whatever_their_type() {
    use DataType::*;
    let wide = [Decimal128(38, 0), Decimal128(38, 18), Decimal256(76, 50), Dictionary(Int16.into(), Int64.into())];
    let narrow = [Int8, Int16, Int32, Decimal32(9, 4), Decimal64(18, 9)];
    assert_alike_as(Int64Array::from_iter((-128..128).map(Some).chain([None])), &[&wide[..], &narrow].concat());
    assert_alike_as(Int64Array::from_iter_values(0..256), &[UInt8, UInt16, UInt32, UInt64]);
    assert_alike_as(Int64Array::from(vec![i64::MIN, i64::MAX]), &wide);
    assert_alike_as(UInt64Array::from(vec![u64::MAX]), &wide[..3]);
}

#[test]
fn equal_decimals_hash_alike_whatever_their_scale() {
    let rng = &mut SmallRng::seed_from_u64(0);
    for _ in 0..2000 {
        let length = rng.random_range(0..=30);
        let digits = rng.random_range(-10i128.pow(length)..=10i128.pow(length));
        let (scale, zeros) = (rng.random_range(-5..=30), rng.random_range(1..=7));
        let padded = decimals(&[digits * 10i128.pow(zeros)], scale + zeros as i8);
        assert_eq!(hashes(decimals(&[digits], scale)), hashes(padded.clone()), "{digits} at scale {scale}");
        assert_alike_as(padded, &[DataType::Decimal256(76, 40)]);
    }
}

#[test]
fn there_is_one_zero_and_one_nan() {
    let odd_nan = f64::from_bits(0xfff0_0000_0000_0001);
    assert_eq!(hashes(Float64Array::from(vec![-0.0, odd_nan])), hashes(Float64Array::from(vec![0.0, f64::NAN])));
    assert_alike_as(Float64Array::from(vec![-0.0, 1.5, f64::INFINITY, f64::NAN]), &[DataType::Float32]);
}

#[test]
fn text_hashes_without_case_or_trailing_blanks() {
    // The Kelvin sign and the long s fold into ASCII, where the quick path must agree.
    let groups =
        [["kiss", "KISS  ", "\u{212a}i\u{17f}S"], ["οδός", "ΟΔΌΣ ", "οδόσ"], ["ß", "ẞ", "ß "], ["", " ", "   "]];
    for group in groups {
        assert_eq!(BTreeSet::from_iter(hashes(StringViewArray::from(group.to_vec()))).len(), 1, "{group:?}");
    }
    use DataType::*;
    let texts = StringViewArray::from_iter(groups.concat().into_iter().map(Some).chain([None]));
    assert_alike_as(texts, &[Utf8, LargeUtf8, Dictionary(Int32.into(), Utf8.into())]);
}

#[test]
fn bytes_dates_and_times_hash_alike_whatever_holds_them() {
    use DataType::*;
    use TimeUnit::*;
    assert_alike_as(BinaryArray::from_vec(vec![b"A ", b"a\0"]), &[LargeBinary, BinaryView, FixedSizeBinary(2)]);
    assert_alike_as(Date32Array::from(vec![-1, 19_782]), &[Date64]);
    assert_alike_as(
        Time32SecondArray::from(vec![45_296]),
        &[Time32(Millisecond), Time64(Microsecond), Time64(Nanosecond)],
    );
    let moments = TimestampSecondArray::from(vec![-1, 1_709_210_096]);
    assert_alike_as(moments.clone(), &[Millisecond, Microsecond, Nanosecond].map(|unit| Timestamp(unit, None)));
    assert_alike_as(moments.with_timezone(UTC), &[Timestamp(Nanosecond, Some("+05:30".into()))]);
}

#[test]
fn regular_keys_spread_evenly_over_the_amps() {
    const ROWS: i64 = 40_000;
    let map = BucketMap::new(8).unwrap();
    for keys in [
        hashes(Int64Array::from_iter_values(0..ROWS)),
        hashes(Int64Array::from_iter_values((0..ROWS).map(|key| key << 32))),
        hashes(StringViewArray::from_iter_values((0..ROWS).map(|key| format!("Customer#{key:09}")))),
    ] {
        let mut shares = [0; 8];
        keys.into_iter().for_each(|hash| shares[map.owner_of_row(RowHash(hash)).index()] += 1);
        assert!(shares.iter().all(|share| (4750..5250).contains(share)), "{shares:?}");
    }
}
