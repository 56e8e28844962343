"""Reads Parquet and ORC files with PyArrow, or calls a Hive Metastore.

The one argument is a request in JSON, and the answer is printed as JSON.
"""

import datetime
import json
import pathlib
import sys
from typing import Any

HIVE = "org.apache.hadoop.hive.ql.io"
CLASSES = {
    "Parquet": [
        f"{HIVE}.parquet.{name}"
        for name in ("MapredParquetInputFormat", "MapredParquetOutputFormat", "serde.ParquetHiveSerDe")
    ],
    "ORC": [f"{HIVE}.orc.{name}" for name in ("OrcInputFormat", "OrcOutputFormat", "OrcSerde")],
}


def read(folder: str) -> list[Any]:
    """The rows of every file below a folder."""
    from pyarrow import orc, parquet

    rows = []
    for path in sorted(path for path in pathlib.Path(folder).rglob("*") if path.is_file()):
        file = orc.ORCFile(path) if path.suffix == ".orc" else parquet.ParquetFile(path)
        rows += file.read().to_pylist()
    return rows


def spelled(value: Any) -> str:
    """A value that JSON has no type for."""
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None).isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def connect(uri: str) -> Any:
    """A client of the metastore."""
    from hive_metastore.ThriftHiveMetastore import Client
    from thrift.protocol.TBinaryProtocol import TBinaryProtocol
    from thrift.transport import TSocket, TTransport

    host, port = uri.removeprefix("thrift://").split(":")
    transport = TTransport.TBufferedTransport(TSocket.TSocket(host, int(port)))
    transport.open()
    return Client(TBinaryProtocol(transport))


def create(client: Any, description: list[Any]) -> None:
    """Creates a table as Hive's CREATE TABLE does."""
    from hive_metastore.ttypes import FieldSchema, SerDeInfo, StorageDescriptor, Table

    def fields(text: str) -> list[Any]:
        return [FieldSchema(*column.split(" ", 1)) for column in text.split("; ") if column]

    name, file_type, location, columns, partition_keys, is_transactional = description
    reader, writer, serde = CLASSES[file_type]
    storage = StorageDescriptor(
        cols=fields(columns),
        location=location,
        inputFormat=reader,
        outputFormat=writer,
        numBuckets=-1,
        serdeInfo=SerDeInfo(serializationLib=serde, parameters={}),
    )
    acid = {"transactional": "true", "transactional_properties": "insert_only"}
    table = Table(tableName=name, dbName="default", sd=storage, partitionKeys=fields(partition_keys))
    table.tableType = "MANAGED_TABLE" if is_transactional else "EXTERNAL_TABLE"
    table.parameters = acid if is_transactional else {"EXTERNAL": "TRUE"}
    client.create_table(table)


def answer(request: dict[str, Any]) -> Any:
    """Carries out a request."""
    if "read" in request:
        return read(request["read"])
    client = connect(request["uri"])
    if "partitions" in request:
        partitions = client.get_partitions("default", request["partitions"], -1)
        return sorted((partition.values, partition.sd.location) for partition in partitions)
    for description in request["create"]:
        create(client, description)
    return None


if __name__ == "__main__":
    print(json.dumps(answer(json.loads(sys.argv[1])), default=spelled))
