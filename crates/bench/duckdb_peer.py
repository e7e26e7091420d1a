"""Runs statements in DuckDB for the benchmarks.

The only argument is the database file. Each line of input is a statement, as a JSON string. Each line of output is
an object with the seconds that it took and its rows, or with its error.
"""

import json
import sys
import time

import duckdb


def cell(value: object) -> float | str | None:
    """Only what DuckDB itself approximates is a number, so that everything else is compared digit by digit."""
    return value if value is None or isinstance(value, float) else str(value)


def answer(connection: duckdb.DuckDBPyConnection, sql: str) -> dict[str, object]:
    start = time.perf_counter()
    try:
        rows = connection.execute(sql).fetchall()
    except duckdb.Error as error:
        return {"error": str(error)}
    seconds = time.perf_counter() - start
    return {"answer": {"seconds": seconds, "rows": [[cell(value) for value in row] for row in rows]}}


def main() -> None:
    with duckdb.connect(sys.argv[1]) as connection:
        connection.execute("SET enable_progress_bar = false")
        for line in sys.stdin:
            print(json.dumps(answer(connection, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
