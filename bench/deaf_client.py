"""Just enough HTTP/2 to ask for records and never take them. A gRPC library would read the answers on its own."""

import select
import socket
import ssl
import struct
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cluster import Broker, Cluster, Failure

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, PING = 0, 1, 4, 6
END_STREAM, ACK, END_HEADERS = 1, 1, 4
FRAME_HEADER_BYTES = 9
FETCH_BYTES = 3 << 20


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def short(text: str) -> bytes:
    """HPACK and protobuf write a string of under 127 bytes alike."""
    assert len(text) < 127
    return bytes([len(text)]) + text.encode("ascii")


def fetch(stream: int, address: str, topic: str, partition: int, encoded: bool) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "https",
        ":authority": address,
        ":path": "/cauce.v1.Log/Fetch",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    literals = b"".join(b"\0" + short(name) + short(value) for name, value in headers.items())
    # FetchRequest's fields 1, 2, 6 and 8. It begins at the earliest record by default.
    request = b"\x0a" + short(topic) + b"\x10" + varint(partition) + b"\x30" + varint(FETCH_BYTES)
    request += b"\x40" + varint(encoded)
    message = struct.pack(">BI", 0, len(request)) + request
    return frame(HEADERS, END_HEADERS, stream, literals) + frame(DATA, END_STREAM, stream, message)


class Connection:
    """Never sends WINDOW_UPDATE, so all its answers together stall after their first 64 KiB."""

    def __init__(self, tls: ssl.SSLSocket) -> None:
        self.tls = tls
        self.stop = threading.Event()
        self.answer_bytes = 0

    def is_closed(self) -> bool:
        poll = select.poll()
        poll.register(self.tls, select.POLLRDHUP)
        return bool(poll.poll(0))

    def stay_alive(self) -> None:
        """Drains the socket and acknowledges what must be, so that the broker's keepalive finds nothing wrong."""
        self.tls.settimeout(0.5)
        unparsed = b""
        # However the broker hangs up, `is_closed` tells.
        with suppress(OSError):
            while not self.stop.is_set():
                with suppress(TimeoutError):
                    if not (received := self.tls.recv(1 << 16)):
                        return
                    unparsed += received
                while len(unparsed) >= (end := FRAME_HEADER_BYTES + int.from_bytes(unparsed[:3])):
                    kind, flags, payload = unparsed[3], unparsed[4], unparsed[FRAME_HEADER_BYTES:end]
                    unparsed = unparsed[end:]
                    if kind == DATA:
                        self.answer_bytes += len(payload)
                    elif kind in (SETTINGS, PING) and not flags & ACK:
                        self.tls.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))


def connect(cluster: Cluster, broker: Broker) -> ssl.SSLSocket:
    files = tomllib.loads((cluster.folder / "context.toml").read_text())
    context = ssl.create_default_context(cafile=cluster.folder / files["ca"])
    context.load_cert_chain(cluster.folder / files["cert"], cluster.folder / files["key"])
    context.set_alpn_protocols(["h2"])
    host, _, port = broker.address.rpartition(":")
    return context.wrap_socket(socket.create_connection((host, int(port)), timeout=60), server_hostname=host)


@contextmanager
def unread_fetches(
    cluster: Cluster, broker: Broker, topic: str, partitions: int, count: int, pings: bool
) -> Iterator[Connection]:
    """Sends `count` fetches over one connection. Without `pings`, its socket is never read at all."""
    # Every partition and both forms, since a broker has a different path for each.
    requests = (fetch(2 * n + 1, broker.address, topic, n % partitions, n // partitions % 2 == 1) for n in range(count))
    try:
        tls = connect(cluster, broker)
        tls.sendall(PREFACE + frame(SETTINGS, 0, 0) + b"".join(requests))
    except OSError as error:
        raise Failure(f"cannot send fetches to broker {broker.id}: {error}") from error
    connection = Connection(tls)
    thread = threading.Thread(target=connection.stay_alive if pings else None, daemon=True)
    thread.start()
    try:
        yield connection
    finally:
        connection.stop.set()
        thread.join()
        tls.close()
