"""A transactional outbox: records payments in SQLite, and relays each to a topic once, even if it crashes."""

import argparse
import json
import random
import sqlite3
import sys
import time
import tomllib
import uuid
from collections import deque
from contextlib import closing
from pathlib import Path

import grpc
from cauce.v1 import log_pb2, log_pb2_grpc

SCHEMA = """
CREATE TABLE IF NOT EXISTS payments (id TEXT PRIMARY KEY, card TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    sent INTEGER NOT NULL DEFAULT 0 CHECK (sent IN (0, 1))
);
CREATE INDEX IF NOT EXISTS unsent ON outbox (position) WHERE sent = 0;
"""
ROWS_MAX = 500
POLL_SECONDS = 0.2
CALL_SECONDS_MAX = 15
RETRY_SECONDS_MAX = 60
BACKOFF_SECONDS_MIN, BACKOFF_SECONDS_MAX = 0.1, 5.0
# After any of these the records may have been stored. Their ids make it safe to send them again.
TRANSIENT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.CANCELLED,
}


class Brokers:
    """Stays with one of a context's brokers until it fails. Any of them takes records for any partition."""

    def __init__(self, path: Path) -> None:
        context = tomllib.loads(path.read_text())
        if missing := [name for name in ("brokers", "ca", "cert", "key") if not context.get(name)]:
            raise ValueError(f"the context {path} has no {missing[0]}")
        ca, key, cert = ((path.parent / context[name]).read_bytes() for name in ("ca", "key", "cert"))
        credentials = grpc.ssl_channel_credentials(root_certificates=ca, private_key=key, certificate_chain=cert)
        self.channels = deque(grpc.secure_channel(address, credentials) for address in context["brokers"])

    def produce(self, request: log_pb2.ProduceRequest) -> log_pb2.ProduceResponse:
        deadline, backoff = time.monotonic() + RETRY_SECONDS_MAX, BACKOFF_SECONDS_MIN
        while True:
            try:
                log = log_pb2_grpc.LogStub(self.channels[0])
                response: log_pb2.ProduceResponse = log.Produce(request, timeout=CALL_SECONDS_MAX)
                return response
            except grpc.RpcError as error:
                if error.code() not in TRANSIENT or time.monotonic() > deadline:
                    raise
                print(f"warning: {error.code().name}: {error.details()}. Trying again", file=sys.stderr)
            self.channels.rotate(-1)
            time.sleep(random.uniform(backoff / 2, backoff))
            backoff = min(2 * backoff, BACKOFF_SECONDS_MAX)

    def close(self) -> None:
        for channel in self.channels:
            channel.close()


def pay(database: sqlite3.Connection, card: str, cents: int) -> None:
    # Not the row's position, which another database that feeds the topic, or a restored one, would use again.
    payment = str(uuid.uuid4())
    value = json.dumps({"payment": payment, "card": card, "cents": cents})
    with database:  # One transaction: both rows, or neither.
        database.execute("INSERT INTO payments (id, card, cents) VALUES (?, ?, ?)", (payment, card, cents))
        database.execute("INSERT INTO outbox (id, key, value) VALUES (?, ?, ?)", (payment, card, value))


def relay(database: sqlite3.Connection, brokers: Brokers, topic: str, once: bool) -> None:
    unsent = "SELECT id, key, value, position FROM outbox WHERE sent = 0 ORDER BY position LIMIT ?"
    published = duplicates = 0
    while (rows := database.execute(unsent, (ROWS_MAX,)).fetchall()) or not once:
        if not rows:
            time.sleep(POLL_SECONDS)
            continue
        records = [log_pb2.Record(id=id.encode(), key=key.encode(), value=value.encode()) for id, key, value, _ in rows]
        response = brokers.produce(log_pb2.ProduceRequest(topic=topic, records=records))
        # A crash here leaves the rows unsent. The next run sends them again, and the broker drops them by their ids.
        with database:
            database.executemany("UPDATE outbox SET sent = 1 WHERE position = ?", [(row[-1],) for row in rows])
        published += len(rows) - len(response.duplicates)
        duplicates += len(response.duplicates)
    print(f"published {published}, duplicates {duplicates}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("context", type=Path, help="a context's file, with the brokers' addresses and your certificate")
    parser.add_argument("database", type=Path, help="an SQLite file, created if it is missing")
    commands = parser.add_subparsers(dest="command", required=True)
    paying = commands.add_parser("pay", help="write a payment and its outbox row")
    paying.add_argument("card")
    paying.add_argument("cents", type=int)
    relaying = commands.add_parser("relay", help="publish the unsent rows, and wait for more")
    relaying.add_argument("topic")
    relaying.add_argument("--once", action="store_true", help="stop when nothing is unsent")
    args = parser.parse_args()
    try:
        with closing(sqlite3.connect(args.database)) as database:
            database.executescript(SCHEMA)
            if args.command == "pay":
                pay(database, args.card, args.cents)
            else:
                with closing(Brokers(args.context)) as brokers:
                    relay(database, brokers, args.topic, args.once)
    except (OSError, OverflowError, ValueError, sqlite3.Error) as error:
        sys.exit(f"error: {error}")
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
