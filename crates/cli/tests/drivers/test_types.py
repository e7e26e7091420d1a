"""Every column type through psycopg, as a text or binary parameter and as a text or binary result."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from psycopg import postgres

EAST = timezone(timedelta(hours=5, minutes=30))
TEXTS = ["", "it's", "back\\slash\t\n", "日本語 🏺"]

# The declared type, the type that the driver must be told, and values that must come back equal.
TYPES = [
    ("BOOLEAN", "bool", [True, False]),
    ("BYTEINT", "int2", [-128, 0, 127]),
    ("SMALLINT", "int2", [-(2**15), 2**15 - 1]),
    ("INTEGER", "int4", [-(2**31), 7, 2**31 - 1]),
    ("BIGINT", "int8", [-(2**63), 7, 2**63 - 1]),
    ("DECIMAL(38, 0)", "numeric", [10**38 - 1, -(10**38) + 1, 10000]),
    ("DECIMAL(20, 9)", "numeric", [Decimal(0), Decimal("-0.000000001"), Decimal("12345678901.123456789")]),
    ("FLOAT", "float8", [0.1, -1.7976931348623157e308, 5e-324, math.inf, -math.inf]),
    ("CHAR(3)", "bpchar", ["abc", "é  "]),
    ("VARCHAR(20)", "varchar", TEXTS),
    ("TEXT", "text", [*TEXTS, "long " * 100_000]),
    ("BYTE(2)", "bytea", [b"\x00\xff"]),
    ("VARBYTE(4)", "bytea", [b"", b"\\x00"]),
    ("BYTEA", "bytea", [b"", bytes(range(256))]),
    ("DATE", "date", [date(1, 1, 1), date(1999, 12, 31), date(2024, 2, 29), date(9999, 12, 31)]),
    ("TIME", "time", [time(0, 0), time(23, 59, 59, 999999)]),
    ("TIME WITH TIME ZONE", "timetz", [time(1, 2, 3, 400000, UTC), time(12, 0, tzinfo=EAST)]),
    ("TIMESTAMP", "timestamp", [datetime.fromisoformat(text) for text in ["1969-12-31 23:59:59.000001", "2262-06-01"]]),
    ("TIMESTAMP WITH TIME ZONE", "timestamptz", [datetime(2024, 1, 1, 1, 2, 3, 456789, zone) for zone in [UTC, EAST]]),
]


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text parameter", "binary parameter"])
@pytest.mark.parametrize(("declared", "reported", "values"), TYPES, ids=[case[0] for case in TYPES])
def test_values_come_back_as_they_went_in(db, name, declared, reported, values, placeholder):
    db.execute(f"CREATE TABLE {name} (id INTEGER, v {declared})")
    rows = list(enumerate([*values, None]))
    for row in rows:
        db.execute(f"INSERT INTO {name} VALUES ({placeholder}, {placeholder})", row)

    for binary in [False, True]:
        cursor = db.execute(f"SELECT id, v FROM {name} ORDER BY id", binary=binary)
        assert cursor.description[1].type_code == postgres.types[reported].oid
        assert cursor.fetchall() == rows

    for id, value in enumerate(values):
        # psycopg sends binary strings as TEXT, and against TEXT the blanks that pad a CHAR do not count.
        key = value.rstrip() if reported == "bpchar" else value
        assert db.execute(f"SELECT id FROM {name} WHERE v = {placeholder}", [key]).fetchall() == [(id,)]


@pytest.mark.parametrize("binary", [False, True])
def test_values_that_equality_cannot_check(db, binary):
    query = "SELECT CAST(%s AS FLOAT), CAST(%s AS DECIMAL(6, 3)), INTERVAL '1 day 2 hours'"
    nan, padded, interval = db.execute(query, [math.nan, Decimal("1.5")], binary=binary).fetchone()
    assert math.isnan(nan)
    assert str(padded) == "1.500"
    assert interval == timedelta(days=1, hours=2)


def test_a_description_gives_lengths_and_scales(db, name):
    db.execute(f"CREATE TABLE {name} (label VARCHAR(12), price DECIMAL(9, 2))")
    label, price = db.execute(f"SELECT * FROM {name}").description
    assert (label.display_size, price.precision, price.scale) == (12, 9, 2)
