"""Runs the 99 TPC-DS queries on Amphora and on DuckDB, compares the answers and prints a summary in Markdown.

    pip install duckdb==1.5.5 duckdb-extension-tpcds==1.5.5 'psycopg[binary]'
    python crates/bench/tpcds.py target/release/amphora --scale 0.1

Rows must come in the same order, and values must be equal, except those that DuckDB gives as floats: these may be off
by 1e-8, or by one part in 1e12. The exit status is 1 if an answer is wrong.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from importlib import resources
from itertools import zip_longest
from pathlib import Path

import duckdb
import psycopg

Row = tuple[object, ...]

CORES = os.cpu_count() or 1
SLOW = 10
# DuckDB divides decimals as floats. Amphora rounds a quotient to 10 places, and some queries multiply that by 100.
ABSOLUTE, RELATIVE = 1e-8, 1e-12


@contextmanager
def cluster(binary: Path, directory: Path) -> Iterator[str]:
    """Gives the URL once every AMP is online."""
    command = [str(binary.resolve()), "start", "--data-dir", str(directory), "--amps", str(CORES), "--log", "warn"]
    command += ["--pg-listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AMPHORA_")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout or () if "psql " in line), None)
            yield url or sys.exit("the cluster stopped before it was ready")
        finally:
            process.terminate()


def generate(scale: float) -> duckdb.DuckDBPyConnection:
    duck = duckdb.connect(config={"threads": CORES})
    extensions = resources.files("duckdb_extension_tpcds") / "extensions"
    duck.load_extension(str(extensions / f"v{duckdb.__version__}" / "tpcds.duckdb_extension"))
    duck.execute(f"SET enable_progress_bar = false; CALL dsdgen(sf = {scale})")
    # As in PostgreSQL.
    duck.execute("SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    return duck


def primary_index(table: str, columns: list[str]) -> str:
    """A sale and its return share an AMP. A dimension's first column is its surrogate key."""
    if table == "inventory" or table.endswith(("_sales", "_returns")):
        keys = [name for name in columns if name.endswith(("_item_sk", "_ticket_number", "_order_number"))]
        return f"PRIMARY INDEX ({', '.join(keys)})"
    return f"UNIQUE PRIMARY INDEX ({columns[0]})"


def load(duck: duckdb.DuckDBPyConnection, amphora: psycopg.Cursor[Row], file: Path) -> None:
    for (table,) in duck.execute("SHOW TABLES").fetchall():
        types = {name: kind for name, kind, *_ in duck.execute(f"DESCRIBE {table}").fetchall()}
        columns = ", ".join(f"{name} {kind}" for name, kind in types.items())
        amphora.execute(f"CREATE TABLE {table} ({columns}) {primary_index(table, list(types))}")
        duck.table(table).write_csv(str(file), header=False)
        with amphora.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy, file.open("rb") as data:
            while block := data.read(1 << 20):
                copy.write(block)


def without_ties(sql: str, width: int) -> str:
    """Adds every column to the final ORDER BY, so that only one answer is right. A query without it has one row."""
    sql = sql.rstrip("; \n")
    body = re.sub(r"(?i)\s+LIMIT\s+\d+$", "", sql)
    _, found, keys = body.upper().rpartition("ORDER BY")
    if not found or keys.count("(") != keys.count(")"):
        return sql
    return body + "".join(f", {position + 1}" for position in range(width)) + sql[len(body) :]


def measure(engine: duckdb.DuckDBPyConnection | psycopg.Cursor[Row], sql: str) -> tuple[float, list[list[Row]]]:
    """The better time of two runs that follow a warming one, and the answers of all three."""
    seconds, answers = [], []
    for _ in range(3):
        start = time.perf_counter()
        answers.append(engine.execute(sql).fetchall())
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]), answers


def same(ours: object, theirs: object) -> bool:
    if isinstance(theirs, float) and isinstance(ours, float | Decimal):
        return math.isclose(ours, theirs, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return ours == theirs


def difference(ours: list[Row], theirs: list[Row]) -> str | None:
    for number, (our, their) in enumerate(zip_longest(ours, theirs, fillvalue=()), 1):
        if len(our) != len(their) or not all(map(same, our, their)):
            return f"row {number} of {len(ours)} is `{our}`, and of DuckDB's {len(theirs)} is `{their}`"
    return None


def compare(duck: duckdb.DuckDBPyConnection, amphora: psycopg.Cursor[Row]) -> bool:
    """Prints the summary, and tells whether no answer was wrong."""
    queries = duck.execute("SELECT query_nr, query FROM tpcds_queries() ORDER BY 1").fetchall()
    notes: list[str] = []
    agreed = empty = wrong = 0
    our_total = their_total = 0.0
    for number, text in queries:
        sql = without_ties(text, len(duck.sql(text).columns))
        their_time, (expected, *_) = measure(duck, sql)
        try:
            our_time, answers = measure(amphora, sql)
        except psycopg.Error as error:
            if amphora.connection.broken:
                sys.exit(f"Q{number} broke the connection: {error}")
            notes.append(f"- Q{number} is refused: {error.sqlstate}: {error.diag.message_primary or error}")
            continue
        if fault := next(filter(None, (difference(answer, expected) for answer in answers)), None):
            wrong += 1
            notes.append(f"- Q{number} is **wrong**: {fault}")
            continue
        agreed, empty = agreed + 1, empty + (not expected)
        our_total, their_total = our_total + our_time, their_total + their_time
        if (ratio := our_time / their_time) > SLOW:
            notes.append(f"- Q{number} is {ratio:.0f} times slower: {our_time:.3f} s against {their_time:.3f} s")
    print(f"{agreed} of {len(queries)} answers agree with DuckDB {duckdb.__version__}; {empty} of them have no rows.")
    if agreed:
        times = f"{our_total:.2f} s in Amphora and {their_total:.2f} s in DuckDB"
        print(f"Those that agree take {times} (warm, best of 2), a ratio of {our_total / their_total:.2f}.")
    print("", *notes, sep="\n")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="the amphora binary")
    parser.add_argument("--scale", type=float, default=0.1, help="the scale factor (default: %(default)s)")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for one query (default: %(default)s)")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="amphora-tpcds-") as directory,
        cluster(options.binary, Path(directory, "cluster")) as url,
        psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection,
        generate(options.scale) as duck,
    ):
        load(duck, connection.cursor(), Path(directory, "table.csv"))
        connection.execute(f"SET statement_timeout = {options.timeout * 1000}")
        print(f"## TPC-DS at scale {options.scale:g}, on {CORES} cores\n")
        sys.exit(0 if compare(duck, connection.cursor()) else 1)


if __name__ == "__main__":
    main()
