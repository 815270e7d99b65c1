"""Produces three records through one broker and reads the topic back, with nothing but generated gRPC stubs."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc
from cauce.v1 import log_pb2, log_pb2_grpc, topics_pb2, topics_pb2_grpc

PAYMENTS = [("ann", 100), ("bob", 200), ("ann", 300)]
CALL_SECONDS_MAX = 30


def connect(address: str, ca: Path, cert: Path, key: Path) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(
        root_certificates=ca.read_bytes(), private_key=key.read_bytes(), certificate_chain=cert.read_bytes()
    )
    return grpc.secure_channel(address, credentials)


def create_if_missing(topics: topics_pb2_grpc.TopicsStub, topic: str) -> None:
    try:
        topics.CreateTopic(topics_pb2.CreateTopicRequest(name=topic), timeout=CALL_SECONDS_MAX)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.ALREADY_EXISTS:
            raise


def produce(log: log_pb2_grpc.LogStub, topic: str) -> None:
    """The broker places each record by its key, and forwards it to that partition's leader."""
    records = [
        log_pb2.Record(
            key=card.encode(),
            value=json.dumps({"cents": cents}).encode(),
            headers=[log_pb2.Header(name="source", value=b"python")],
        )
        for card, cents in PAYMENTS
    ]
    log.Produce(log_pb2.ProduceRequest(topic=topic, records=records), timeout=CALL_SECONDS_MAX)


def fetch(log: log_pb2_grpc.LogStub, topic: str, partition: topics_pb2.Partition) -> Iterator[log_pb2.Record]:
    """Stops at the end that the leader confirmed. A fetch's own `end` may be that of a follower that is behind."""
    offset = partition.start
    while offset < partition.end:
        request = log_pb2.FetchRequest(topic=topic, partition=partition.id, offset=offset)
        response: log_pb2.FetchResponse = log.Fetch(request, timeout=CALL_SECONDS_MAX)
        yield from (record for record in response.records if record.offset < partition.end)
        offset = response.next_offset


def to_json(partition: int, record: log_pb2.Record) -> str:
    key = record.key.decode(errors="replace") if record.HasField("key") else None
    value = record.value.decode(errors="replace") if record.HasField("value") else None
    return json.dumps({"partition": partition, "offset": record.offset, "key": key, "value": value})


def run(channel: grpc.Channel, topic: str) -> None:
    topics, log = topics_pb2_grpc.TopicsStub(channel), log_pb2_grpc.LogStub(channel)
    create_if_missing(topics, topic)
    produce(log, topic)
    request = topics_pb2.DescribeTopicRequest(name=topic)
    described: topics_pb2.DescribeTopicResponse = topics.DescribeTopic(request, timeout=CALL_SECONDS_MAX)
    for partition in described.partitions:
        for record in fetch(log, topic, partition):
            print(to_json(partition.id, record))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="any broker's gRPC address, as host:port")
    parser.add_argument("ca", type=Path, help="the certificate of the authority that signs the brokers'")
    parser.add_argument("cert", type=Path, help="your certificate")
    parser.add_argument("key", type=Path, help="your private key")
    parser.add_argument("topic", help="created if it is missing")
    args = parser.parse_args()
    try:
        with connect(args.address, args.ca, args.cert, args.key) as channel:
            run(channel, args.topic)
    except OSError as error:
        sys.exit(f"error: {error}")
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
