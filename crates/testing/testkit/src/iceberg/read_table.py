"""Reads an Iceberg table with PyIceberg: ACTION TABLE KEY=VALUE..., with the keys of Java's catalogs."""

import datetime
import decimal
import json
import sqlite3
import sys
import time
import uuid
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import StaticTable, Table


def open_catalog(properties: dict[str, str]) -> Catalog:
    """Opens the catalog, after turning a JDBC address into one for SQLAlchemy."""
    properties = dict(properties)
    if properties["type"] == "jdbc":
        scheme, rest = properties["uri"].removeprefix("jdbc:").split(":", 1)
        if scheme == "sqlite":
            uri = f"sqlite:///{rest}"
        else:
            login = ":".join(quote(properties[key], safe="") for key in ("jdbc.user", "jdbc.password"))
            uri = f"postgresql+psycopg2://{login}@{rest.removeprefix('//')}"
        properties.update(type="sql", uri=uri)
    return load_catalog("default", **properties)


def spell(value: object) -> str:
    """The text of a value that JSON has no type for."""
    if isinstance(value, (datetime.datetime, datetime.time)):
        return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, (datetime.date, uuid.UUID)):
        return str(value)
    raise TypeError(f"cannot print a {type(value)}")


def print_rows(table: Table) -> None:
    """Prints each row as a line of JSON."""
    for row in table.scan().to_arrow().to_pylist(maps_as_pydicts="strict"):
        print(json.dumps(row, default=spell))


def print_files(table: Table) -> None:
    """Prints each live data file as a line of JSON."""
    for task in table.scan().plan_files():
        file = task.file
        partition = table.specs()[file.spec_id].partition_to_path(file.partition, table.schema())
        sizes = {"records": file.record_count, "bytes": file.file_size_in_bytes}
        print(json.dumps({"path": file.file_path, "partition": partition, **sizes}))


def watch(table: Table) -> None:
    """Prints `MILLIS ROWS` at once and after each commit to a SQLite catalog, until it is killed."""
    database = sqlite3.connect(table.catalog.properties["uri"].removeprefix("sqlite:///"), timeout=60)
    seen = None
    while True:
        # Loading a table of many snapshots is too costly to do on every turn.
        pointers = database.execute("SELECT metadata_location FROM iceberg_tables").fetchall()
        if pointers != seen:
            seen = pointers
            snapshot = table.refresh().current_snapshot()
            rows = snapshot.summary["total-records"] if snapshot and snapshot.summary else 0
            print(time.time_ns() // 1_000_000, rows, flush=True)
        time.sleep(0.02)


def main() -> None:
    """Runs the action that the arguments name."""
    action, name, *pairs = sys.argv[1:]
    properties = dict(pair.split("=", 1) for pair in pairs)
    catalog = None if properties["type"] == "static" else open_catalog(properties)

    def load() -> Table:
        if catalog is None:
            return StaticTable.from_metadata(properties["uri"], properties)
        return catalog.load_table(name)

    if action == "run":
        names: dict[str, Any] = {"catalog": catalog, "name": name, "load": load, "pa": pa}
        exec(sys.stdin.read(), names)  # noqa: S102 (the statements are the test's own)
    elif action == "seqs":
        for batch in load().scan(selected_fields=("seq",)).to_arrow_batch_reader():
            sys.stdout.writelines(f"{seq}\n" for seq in batch.column(0).to_pylist())
    elif action == "follow":
        for _ in sys.stdin:
            print_files(load())
            print(flush=True)
    elif action == "metadata":
        print(load().metadata.model_dump_json())
    else:
        {"rows": print_rows, "files": print_files, "watch": watch}[action](load())


if __name__ == "__main__":
    main()
