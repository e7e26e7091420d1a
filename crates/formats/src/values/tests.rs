//! The expected texts are what PostgreSQL 15 prints, except where a test says that we differ.

use std::sync::Arc;

use amphora_core::SqlType::*;
use amphora_core::{Code, Result, SqlType};
use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int8Type, IntervalMonthDayNano, i256};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MONEY: SqlType = Decimal { precision: 5, scale: 2 };
const WIDEST: SqlType = Decimal { precision: 38, scale: 0 };

fn texts(field: &Field, array: &ArrayRef) -> Vec<String> {
    let encoder = TextEncoder::new(field, array).unwrap();
    let text = |row| {
        // Whatever is in the buffer already must be left alone.
        let mut out = b"0e,\"".to_vec();
        encoder.write(row, &mut out);
        let text = String::from_utf8(out).unwrap().strip_prefix("0e,\"").unwrap().to_owned();
        if encoder.is_null(row) { "NULL".to_owned() } else { text }
    };
    (0..array.len()).map(text).collect()
}

fn shown(array: impl Array + 'static) -> Vec<String> {
    texts(&Field::new("", array.data_type().clone(), true), &(Arc::new(array) as ArrayRef))
}

fn reread(text: &str, to: SqlType) -> Result<String> {
    Ok(texts(&to.field("", true), &parse_value(text, to)?).remove(0))
}

fn converted(array: impl Array + 'static, to: SqlType) -> Result<Vec<String>, (usize, Code)> {
    let array = convert(&(Arc::new(array) as ArrayRef), to).map_err(|failure| (failure.row, failure.error.code))?;
    assert_eq!(*array.data_type(), to.arrow_type());
    Ok(texts(&to.field("", true), &array))
}

fn decimals(values: &[i128], precision: u8, scale: i8) -> Decimal128Array {
    Decimal128Array::from(values.to_vec()).with_precision_and_scale(precision, scale).unwrap()
}

#[test]
fn reads_and_writes_as_postgresql_does() {
    for (to, text, expected) in [
        (Boolean, " TR ", "t"),
        (Boolean, "of", "f"),
        (SmallInt, "-32768", "-32768"),
        (Integer, " +007\t", "7"),
        (BigInt, "-9223372036854775808", "-9223372036854775808"),
        (MONEY, "1.005", "1.01"),
        (MONEY, "-.005", "-0.01"),
        (MONEY, "-0.004", "0.00"),
        (MONEY, " 1.5E+2 ", "150.00"),
        (MONEY, "5e-3", "0.01"),
        (MONEY, "5e-4", "0.00"),
        (MONEY, "7.", "7.00"),
        (MONEY, "0e99", "0.00"),
        (WIDEST, "99999999999999999999999999999999999999.4", "99999999999999999999999999999999999999"),
        (Float, "1e14", "100000000000000"),
        (Float, "1e15", "1e+15"),
        (Float, ".0001", "0.0001"),
        (Float, "-0.000015", "-1.5e-05"),
        (Float, "4.9e-324", "5e-324"),
        (Float, "-0", "-0"),
        (Float, "-inf", "-Infinity"),
        (Float, "-nan", "NaN"),
        (Char(3), "é    ", "é  "),
        (Varchar(2), "éé  ", "éé"),
        (Bytea, "\\x 0A ff", "\\x0aff"),
        (Bytea, "a\\\\\\101", "\\x615c41"),
        (Date, "0001-01-01", "0001-01-01"),
        (Date, "9999-12-31 23:00+05", "9999-12-31"),
        (Date, "2024/2/29", "2024-02-29"),
        (Date, "20240102", "2024-01-02"),
        (Date, "02-JAN-2024", "2024-01-02"),
        (Date, "Tuesday, January 2, 2024", "2024-01-02"),
        (Date, "2024-01-02 +01:00", "2024-01-02"),
        (Time(6), "12:30 AM", "00:30:00"),
        (Time(6), "040506", "04:05:06"),
        (Time(6), "12:00:00.0000015", "12:00:00.000002"),
        (Time(0), "23:59:59.6", "24:00:00"),
        (Time(6), "2024-01-02 03:04:05.10+02", "03:04:05.1"),
        (TimeTz(6), "03:04", "03:04:00+00"),
        (Timestamp(6), "2024-01-02T23:00+05", "2024-01-02 23:00:00"),
        (Timestamp(6), "2 Jan 2024 1:02:03pm", "2024-01-02 13:02:03"),
        (Timestamp(0), "1999-12-31 23:59:59.5", "1999-12-31 23:59:59"),
        (Timestamp(0), "2000-01-01 00:00:00.5", "2000-01-01 00:00:01"),
        (Timestamp(6), "epoch", "1970-01-01 00:00:00"),
        (TimestampTz(3), "2024-01-02 03:04:05.6785-0530", "2024-01-02 08:34:05.679+00"),
        (TimestampTz(6), "20240102T030405Z", "2024-01-02 03:04:05+00"),
        (TimestampTz(6), "2024-03-10 02:30 America/New_York", "2024-03-10 07:30:00+00"),
        (TimestampTz(6), "2024-11-03 01:30 America/New_York", "2024-11-03 06:30:00+00"),
    ] {
        assert_eq!(reread(text, to).as_deref(), Ok(expected), "{text} as {to}");
    }
}

#[test]
fn pads_bytes_and_moves_zoned_times_to_utc() {
    assert_eq!(reread("\\x01", Byte(3)).unwrap(), "\\x010000");
    assert_eq!(reread("01:00+02", TimeTz(6)).unwrap(), "23:00:00+00");
}

#[test]
fn refuses_bad_values_with_the_right_code() {
    for (to, texts, code) in [
        (Boolean, &["", "o", "2", "é"][..], Code::InvalidText),
        (Integer, &["", "-", "1.0", "1e3", "1 2", "--1"], Code::InvalidNumber),
        (ByteInt, &["128", "99999999999999999999"], Code::Overflow),
        (MONEY, &[".", "1e", "1.2.3", "NaN", "1,5"], Code::InvalidNumber),
        (MONEY, &["1000", "999.995", "1e2000000000"], Code::Overflow),
        (WIDEST, &["99999999999999999999999999999999999999.5"], Code::Overflow),
        (Float, &["1e400", "1e-400"], Code::Overflow),
        (Varchar(2), &["abc", "ab c"], Code::TextTooLong),
        (Text, &["a\0"], Code::InvalidEncoding),
        (Varbyte(1), &["ab"], Code::TextTooLong),
        (Bytea, &["\\x0", "\\xzz"], Code::InvalidArgument),
        (Bytea, &["\\9"], Code::InvalidText),
        (Date, &["", "2024-01", "45000", "01/02/2024", "25.12.2024", "02-Jan-24", "2024-01-02x"], Code::InvalidDate),
        (Date, &["2023-02-29", "0000-01-01", "10000-01-01", "0044-03-15 BC"], Code::DateOutOfRange),
        (Time(6), &["24:00:01", "10:60", "13:00 pm"], Code::TimestampOutOfRange),
        (Time(6), &["2024-01-02", "10", "10:11.5"], Code::InvalidTimestamp),
        (Timestamp(0), &["9999-12-31 23:59:59.5", "999999999-01-01"], Code::TimestampOutOfRange),
        (TimestampTz(6), &["2024-01-02 03:04 CST"], Code::InvalidTimestamp),
    ] {
        for text in texts {
            assert_eq!(reread(text, to).map_err(|error| error.code), Err(code), "{text} as {to}");
        }
    }
    assert!(reread("01/02/2024", Date).unwrap_err().hint.as_ref().unwrap().contains("YYYY-MM-DD"));
}

#[test]
fn a_numeric_takes_the_precision_and_scale_of_its_text() {
    let third = format!("0.{}", "3".repeat(50));
    let nines = format!("9.{}", "9".repeat(50));
    for (text, precision, scale) in [
        ("-012.50", 4, 2),
        ("0", 1, 0),
        ("0.001", 3, 3),
        ("1e3", 4, 0),
        ("1.50e1", 3, 1),
        (&third, 38, 38),
        (&nines, 38, 36),
    ] {
        assert_eq!(*parse_numeric(text).unwrap().data_type(), DataType::Decimal128(precision, scale), "{text}");
    }
    assert_eq!(shown(parse_numeric("-012.50").unwrap()), ["-12.50"]);
    assert_eq!(parse_numeric("1e38").unwrap_err().code, Code::Overflow);
}

#[test]
fn reads_and_writes_intervals() {
    for (text, expected) in [
        ("0", "00:00:00"),
        ("1.5 months", "1 mon 15 days"),
        ("1.06 year", "1 year 1 mon"),
        ("1.5 Weeks", "10 days 12:00:00"),
        ("-1 2:03:04", "-1 days +02:03:04"),
        ("-1-2", "-1 years -2 mons"),
        ("1:2.5", "00:01:02.5"),
        ("@ 1 day ago", "-1 days"),
        ("-1 year 2 days -3 hours", "-1 years +2 days -03:00:00"),
        ("P1Y2M3DT4H5M6.5S", "1 year 2 mons 3 days 04:05:06.5"),
        ("100h30m", "100:30:00"),
    ] {
        assert_eq!(shown(IntervalMonthDayNanoArray::from(vec![parse_interval(text).unwrap()])), [expected], "{text}");
    }
    for text in ["", "ago", "P", "1 day 1 day", "1 fortnight", "1:60", "1 2"] {
        assert_eq!(parse_interval(text).unwrap_err().code, Code::InvalidTimestamp, "{text}");
    }
    assert_eq!(parse_interval("3000000000 days").unwrap_err().code, Code::TimestampOutOfRange);
}

#[test]
fn writes_types_that_no_column_has() {
    assert_eq!(shown(NullArray::new(1)), ["NULL"]);
    assert_eq!(shown(Float32Array::from(vec![0.1, 1e5, 1234567.0])), ["0.1", "100000", "1.234567e+06"]);
    assert_eq!(shown(decimals(&[12, 0], 5, -2)), ["1200", "0"]);
    let wide = Decimal256Array::from(vec![i256::from_i128(-5)]).with_precision_and_scale(50, 3).unwrap();
    assert_eq!(shown(wide), ["-0.005"]);
    assert_eq!(shown(Date32Array::from(vec![-719_163])), ["0001-12-31 BC"]);
    assert_eq!(shown(Date64Array::from(vec![-1])), ["1969-12-31"]);
    assert_eq!(shown(Time32MillisecondArray::from(vec![1500])), ["00:00:01.5"]);
    assert_eq!(
        shown(TimestampNanosecondArray::from(vec![-1400]).with_timezone("+05:00")),
        ["1969-12-31 23:59:59.999999+00"]
    );
    assert_eq!(shown(TimestampSecondArray::from(vec![i64::MAX])), ["292277026596-12-04 15:30:07"]);
    assert_eq!(shown(DurationSecondArray::from(vec![93_600, -93_600])), ["1 day 02:00:00", "-1 days -02:00:00"]);
    assert_eq!(shown([Some("a"), None].into_iter().collect::<DictionaryArray<Int8Type>>()), ["a", "NULL"]);
}

#[test]
fn writes_lists_as_arrays_and_structs_as_records() {
    let items = [Some("a b"), Some(""), Some("NULL"), None, Some("x\"y\\"), Some("(")];
    let mut lists = ListBuilder::new(ListBuilder::new(StringBuilder::new()));
    lists.append_value([Some(items)]);
    assert_eq!(shown(lists.finish()), [r#"{{"a b","","NULL",NULL,"x\"y\\",(}}"#]);
    let fields = items.map(|item| ("f", Arc::new(StringArray::from(vec![item])) as ArrayRef));
    assert_eq!(shown(StructArray::try_from(fields.to_vec()).unwrap()), [r#"("a b","",NULL,,"x""y\\","(")"#]);
}

#[test]
fn converts_numbers_with_postgresql_rounding() {
    assert_eq!(converted(decimals(&[25, -25, 24], 5, 1), Integer).unwrap(), ["3", "-3", "2"]);
    assert_eq!(converted(Float64Array::from(vec![2.5, 3.5]), Integer).unwrap(), ["2", "4"]);
    assert_eq!(converted(Float64Array::from(vec![Some(1.005), None]), MONEY).unwrap(), ["1.01", "NULL"]);
    assert_eq!(converted(Float32Array::from(vec![1234567.9]), WIDEST).unwrap(), ["1234570"]);
    assert_eq!(converted(UInt64Array::from(vec![u64::MAX]), WIDEST).unwrap(), ["18446744073709551615"]);
    assert_eq!(converted(decimals(&[3, 10_i128.pow(37)], 38, 1), Float).unwrap(), ["0.3", "1e+36"]);
    let wide = Decimal256Array::from(vec![i256::from_i128(-1005)]).with_precision_and_scale(50, 3).unwrap();
    assert_eq!(converted(wide, MONEY).unwrap(), ["-1.01"]);
    assert_eq!(converted(Int32Array::from(vec![0, 2]), Boolean).unwrap(), ["f", "t"]);
    assert_eq!(converted(BooleanArray::from(vec![true]), Integer).unwrap(), ["1"]);
    assert_eq!(converted(BooleanArray::from(vec![true]), Text).unwrap(), ["true"]);
}

#[test]
fn converts_between_dates_times_and_text() {
    let before_1970 = || TimestampMillisecondArray::from(vec![-1500]);
    assert_eq!(converted(before_1970(), Date).unwrap(), ["1969-12-31"]);
    assert_eq!(converted(before_1970(), Time(0)).unwrap(), ["23:59:59"]);
    assert_eq!(converted(before_1970(), Text).unwrap(), ["1969-12-31 23:59:58.5"]);
    assert_eq!(converted(Date32Array::from(vec![1]), TimestampTz(0)).unwrap(), ["1970-01-02 00:00:00+00"]);
    assert_eq!(converted(BinaryArray::from(vec![&b"ab"[..]]), Text).unwrap(), ["ab"]);
}

#[test]
fn a_failed_conversion_names_its_row() {
    assert_eq!(converted(Int64Array::from(vec![None, Some(1), Some(128)]), ByteInt), Err((2, Code::Overflow)));
    assert_eq!(converted(Float64Array::from(vec![1.0, f64::NAN]), BigInt), Err((1, Code::Overflow)));
    assert_eq!(converted(decimals(&[1, 100_000], 5, 2), MONEY), Err((1, Code::Overflow)));
    assert_eq!(converted(StringArray::from(vec!["1", "x"]), Integer), Err((1, Code::InvalidNumber)));
    assert_eq!(converted(StringViewArray::from(vec!["a ", "abc"]), Char(2)), Err((1, Code::TextTooLong)));
    assert_eq!(converted(BinaryArray::from(vec![&b"a"[..], b"\xff"]), Text), Err((1, Code::InvalidEncoding)));
    assert_eq!(converted(Date32Array::from(vec![0, i32::MAX]), Date), Err((1, Code::DateOutOfRange)));
    assert_eq!(
        converted(TimestampSecondArray::from(vec![i64::MIN]), Timestamp(6)),
        Err((0, Code::TimestampOutOfRange))
    );
    assert_eq!(converted(Int32Array::from(vec![1]), Date), Err((0, Code::CannotCast)));
}

#[test]
fn char_is_held_trimmed_and_only_an_explicit_cast_cuts() {
    let strings: ArrayRef = Arc::new(StringViewArray::from(vec!["a  ", "é bc"]));
    assert_eq!(shown(conform(&strings, Char(4)).unwrap()), ["a", "é bc"]);
    assert_eq!(shown(cast(&strings, Char(2)).unwrap()), ["a", "é"]);
    assert_eq!(shown(cast(&strings, Varchar(2)).unwrap()), ["a ", "é "]);
    assert_eq!(shown(cast(&strings, Byte(1)).unwrap()), ["\\x61", "\\xc3"]);
}

#[test]
fn the_calendar_agrees_with_chrono() {
    use chrono::Datelike;
    for days in (-719_162..=2_932_896).step_by(97) {
        let date = chrono::NaiveDate::from_epoch_days(days).unwrap();
        let (year, month, day) = (date.year().into(), date.month().into(), date.day().into());
        assert_eq!(calendar::civil(days.into()), (year, month, day));
        assert_eq!(calendar::days_of(year, month, day), Some(days.into()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_reads_back(
        float in any::<f64>(),
        (digits, dropped, scale) in (any::<i128>(), 1..38_u32, 0..=38_u8),
        micros in -62_135_596_800_000_000..253_402_300_800_000_000_i64,
        (months, days, time) in any::<(i32, i32, i64)>(),
    ) {
        let arrays: [(ArrayRef, SqlType); 3] = [
            (Arc::new(Float64Array::from(vec![float])), Float),
            (Arc::new(decimals(&[digits / 10_i128.pow(dropped)], 38, scale as i8)), Decimal { precision: 38, scale }),
            (Arc::new(TimestampMicrosecondArray::from(vec![micros])), Timestamp(6)),
        ];
        for (array, to) in arrays {
            prop_assert_eq!(&parse_value(&shown(array.clone())[0], to).unwrap(), &array);
        }
        let interval = IntervalMonthDayNano::new(months, days, time / 1000 * 1000);
        prop_assert_eq!(parse_interval(&shown(IntervalMonthDayNanoArray::from(vec![interval]))[0]), Ok(interval));
    }

    #[test]
    fn any_text_is_a_conforming_value_or_the_users_mistake(
        text in r"(2024-01-02|10:11|[0-9]{1,12}|[-+.:/ eTé\\]|Jan|pm|days|P){0,8}",
    ) {
        for to in [Boolean, BigInt, MONEY, Float, Char(3), Byte(9), Date, TimeTz(2), TimestampTz(0)] {
            match parse_value(&text, to) {
                Ok(array) => prop_assert_eq!(&conform(&array, to).unwrap(), &array),
                Err(error) => prop_assert!(error.code.sqlstate().starts_with("22")),
            }
        }
        for error in [parse_interval(&text).err(), parse_numeric(&text).err()].into_iter().flatten() {
            prop_assert!(error.code.sqlstate().starts_with("22"));
        }
    }
}
