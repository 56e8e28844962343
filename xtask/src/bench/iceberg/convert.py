"""Converts `in/*.log` to one Parquet file with DuckDB, and checks that it has the given number of rows."""

import sys

import duckdb

CONVERT = """
COPY (
    SELECT * REPLACE (make_timestamp_ms(ts) AS ts)
    FROM read_json('in/*.log', format = 'newline_delimited', columns = {
        seq: 'BIGINT', ts: 'BIGINT', client: 'VARCHAR', method: 'VARCHAR', path: 'VARCHAR', status: 'INTEGER',
        bytes: 'BIGINT', referer: 'VARCHAR', agent: 'VARCHAR', seconds: 'DOUBLE', trace: 'VARCHAR'
    })
) TO 'rows.parquet' (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 3)
"""

if __name__ == "__main__":
    database = duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})
    written = database.execute(CONVERT).fetchone()
    if written != (int(sys.argv[1]),):
        sys.exit(f"DuckDB wrote {written} rows")
