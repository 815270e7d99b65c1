"""confluent-kafka's serializers against the registry: SETTINGS URL ADMINISTRATOR'S_TOKEN WRITER'S_TOKEN."""

import importlib
import json
import sys
from decimal import Decimal
from pathlib import Path

import grpc_tools
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

path, url, administrator, writer = sys.argv[1:]
settings = dict(line.split("=", 1) for line in Path(path).read_text().splitlines() if line)
PAYMENT = {"card": "é7", "cents": -500}
FEE = {"name": "fee", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}
FIELDS = [{"name": "card", "type": "string"}, {"name": "cents", "type": "long"}, FEE]
JSON = json.dumps({"title": "Payment", "type": "object", "properties": {"cents": {"type": "integer"}}})
PROTOS = {
    "money.proto": "syntax = 'proto3'; message Money { string currency = 1; }",
    "payment.proto": """syntax = 'proto3'; import 'money.proto'; import 'google/protobuf/timestamp.proto';
        message First {}
        message Outer {
          message Payment { string card = 1; sint64 cents = 2; Money of = 3; google.protobuf.Timestamp at = 4; }
        }""",
}


def registry(token=administrator):
    """A new one has nothing cached."""
    return SchemaRegistryClient(
        {"url": url, "ssl.ca.location": settings["ssl.ca.location"], "basic.auth.user.info": f"token:{token}"}
    )


def avro(fields):
    return json.dumps({"type": "record", "name": "Payment", "namespace": "bank", "fields": fields})


def context(topic):
    return SerializationContext(topic, MessageField.VALUE)


def send(topic, value):
    outcomes, producer = [], Producer(settings)
    producer.produce(topic, value, partition=0, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush(120)
    return outcomes[0]


def round_trip(topic, serializer, deserializer, value):
    encoded = serializer(value, context(topic))
    assert send(topic, encoded) is None
    assert send(topic, encoded[:-1]).code() == KafkaError.INVALID_RECORD
    consumer = Consumer(settings | {"group.id": f"{topic}-readers", "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    assert deserializer(consumer.poll(120).value(), context(topic)) == value
    consumer.close()


def refusal(call):
    try:
        call()
    except SchemaRegistryError as error:
        return error.http_status_code, error.error_code
    raise AssertionError("it was not refused")


def message_class():
    for name, text in PROTOS.items():
        Path(name).write_text(text)
    assert (
        protoc.main(["protoc", "-I.", f"-I{Path(grpc_tools.__file__).parent}/_proto", "--python_out=.", *PROTOS]) == 0
    )
    sys.path.insert(0, ".")
    return importlib.import_module("payment_pb2").Outer.Payment


with_fee, message = PAYMENT | {"fee": Decimal("12.30")}, message_class()
round_trip("json", JSONSerializer(JSON, registry()), JSONDeserializer(None, schema_registry_client=registry()), PAYMENT)
round_trip("avro", AvroSerializer(registry(), avro(FIELDS)), AvroDeserializer(registry()), with_fee)
round_trip(
    "protobuf",
    ProtobufSerializer(message, registry()),
    ProtobufDeserializer(message, schema_registry_client=registry()),
    message(**PAYMENT, of={"currency": "EUR"}),
)

# The source is the schema that the serializer has registered as a descriptor.
assert registry().lookup_schema("money.proto", Schema(PROTOS["money.proto"], "PROTOBUF")).version == 1

grown = Schema(avro([*FIELDS, {"name": "note", "type": "string", "default": ""}]), "AVRO")
shrunk = Schema(avro(FIELDS[1:]), "AVRO")
assert send("avro", AvroSerializer(registry(writer), avro(FIELDS))(with_fee, context("avro"))) is None
assert refusal(lambda: registry(writer).register_schema("avro-value", grown)) == (403, 403)
assert refusal(lambda: registry(writer).get_schema(1)) == (404, 40403)
assert registry(writer).get_subjects() == ["avro-value", "money.proto"]

assert [registry().test_compatibility("avro-value", schema) for schema in (grown, shrunk)] == [True, False]
assert refusal(lambda: registry().register_schema("avro-value", shrunk)) == (409, 409)
assert refusal(lambda: registry().register_schema("avro-value", Schema("{", "AVRO"))) == (422, 42201)
assert refusal(lambda: registry().get_latest_version("nothing-value")) == (404, 40401)
registry().set_compatibility("avro-value", "BACKWARD")
assert (registry().get_compatibility("avro-value"), registry().get_compatibility()) == ("BACKWARD", "FULL")
shrunk_id = registry().register_schema("avro-value", shrunk)
assert registry().get_latest_version("avro-value").schema_id == shrunk_id
assert (registry().delete_version("avro-value", 2), registry().get_versions("avro-value")) == (2, [1])
assert registry().get_schema(shrunk_id).schema_str == shrunk.schema_str
assert registry().delete_version("avro-value", 2, permanent=True) == 2
assert refusal(lambda: registry().get_schema(shrunk_id)) == (404, 40403)
