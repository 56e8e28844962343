"""Writes events with fastavro and protobuf, one to a file, and stands in for a schema registry.

`write` fills the working folder, and `serve PORT` answers for the schemas on loopback.
"""

import datetime
import decimal
import http.server
import importlib
import io
import json
import sys
import uuid
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
AT = datetime.datetime(2026, 1, 31, 23, 59, 0, 123456, tzinfo=datetime.UTC)


def record(name: str, **fields: object) -> dict[str, Any]:
    """An Avro record with these fields."""
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def order(item: object, **more: object) -> dict[str, Any]:
    """The schema of an order, which defines its item or refers to it."""
    return record(
        "shop.Order",
        seq="long",
        at={"type": "long", "logicalType": "timestamp-micros"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        id={"type": "string", "logicalType": "uuid"},
        items={"type": "array", "items": item},
        counts={"type": "map", "values": "int"},
        blob=["null", "bytes"],
        **more,
    )


OLD_ITEM = record("shop.Item", sku="string")
NEW_ITEM = record("shop.Item", sku="string", weight="float")
DAY = {"type": "int", "logicalType": "date"}
ANSWERS = {
    "/schemas/ids/1": {"schema": json.dumps(order(OLD_ITEM))},
    "/schemas/ids/2": {
        "schema": json.dumps(order("shop.Item", day=DAY)),
        "references": [{"name": "shop.Item", "subject": "item", "version": 2}],
    },
    "/subjects/item/versions/2": {"schema": json.dumps(NEW_ITEM)},
    "/schemas/ids/3": {"schemaType": "PROTOBUF", "schema": (HERE / "order.proto").read_text()},
}


def save(name: str, data: bytes) -> None:
    """Writes a file, and its folder."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)


def write_avro() -> None:
    """Writes an order under each schema and under an unknown one, and a container file."""
    fastavro = importlib.import_module("fastavro")
    values = {
        "at": AT,
        "price": decimal.Decimal("-12.30"),
        "id": uuid.UUID(int=1),
        "items": [{"sku": "é", "weight": 0.5}],
        "counts": {"k": 1},
        "blob": b"\x00\xff",
        "day": AT.date(),
    }
    for number, schema in [(1, order(OLD_ITEM)), (2, order(NEW_ITEM, day=DAY)), (99, order(OLD_ITEM))]:
        out = io.BytesIO()
        fastavro.schemaless_writer(out, schema, {"seq": number, **values})
        save(f"avro-{number}/order", b"\0" + number.to_bytes(4, "big") + out.getvalue())
    out = io.BytesIO()
    fastavro.writer(out, order(OLD_ITEM), [{"seq": 1, **values}])
    save("container/orders.avro", out.getvalue())


def write_protobuf() -> None:
    """Compiles order.proto with protoc, and writes a full order and a nearly empty one, bare and with a header."""
    protoc = importlib.import_module("grpc_tools.protoc")
    included = Path(str(protoc.__file__)).parent / "_proto"
    outputs = ["--python_out=.", "--descriptor_set_out=order.desc", "--include_imports"]
    if protoc.main(["protoc", f"-I{HERE}", f"-I{included}", *outputs, "order.proto"]):
        sys.exit("protoc failed")
    sys.path.append(".")
    message = importlib.import_module("order_pb2").Order
    full = message(
        seq=1,
        big=2**64 - 1,
        state="PAID",
        at=AT,
        took=datetime.timedelta(seconds=-1.5),
        note={"value": ""},
        items=[{"sku": "é", "change": -2}],
        rates={-7: 0.1},
        blob=b"\x00\xff",
        extra={"a": [None, True, "x"]},
        account=2**32 - 1,
    )
    for one in [full, message(seq=2)]:
        save(f"bare/{one.seq}", one.SerializeToString())
        # The id 3, and one index, which is 1.
        save(f"framed/{one.seq}", b"\0\0\0\0\x03\x02\x02" + one.SerializeToString())


class Registry(http.server.BaseHTTPRequestHandler):
    """Answers as Confluent's registry does, for the user `u` with the password `p`."""

    def do_GET(self) -> None:
        """Gives a schema, or says why not."""
        answer = ANSWERS.get(self.path.split("?")[0])
        status, body = (200, answer) if answer else (404, {"error_code": 40403, "message": "Schema not found"})
        if self.headers["Authorization"] != "Basic dTpw":
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if sys.argv[1] == "write":
    write_avro()
    write_protobuf()
else:
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Registry).serve_forever()
