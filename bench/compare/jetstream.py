"""NATS JetStream."""

import json
from contextlib import ExitStack

from cluster import wait_until

from .certificates import issue
from .driver import Driver
from .process import PROGRAMS, Process, free_ports, is_listening
from .settings import Settings
from .system import BROKERS, Log, scratch_folder

SERVER = PROGRAMS / "nats-server"


class JetStream(Log):
    def __init__(self, stack: ExitStack, settings: Settings) -> None:
        self.folder = scratch_folder(stack)
        certificates, ports = issue(self.folder), free_ports(2 * BROKERS)
        addresses = [f"127.0.0.1:{port}" for port in ports]
        tls = {"ca_file": certificates.ca, "cert_file": certificates.cert, "key_file": certificates.key, "verify": True}
        routes = [f"nats://{address}" for address in addresses[BROKERS:]]
        self.servers = []
        for node in range(BROKERS):
            name = self.folder / f"nats-{node}"
            config = {
                "server_name": name.name,
                "listen": addresses[node],
                "tls": tls,
                "jetstream": settings | {"store_dir": name},
                "cluster": {"name": "bench", "listen": addresses[BROKERS + node], "routes": routes, "tls": tls},
            }
            name.with_suffix(".conf").write_text(json.dumps(config, default=str, indent=2))
            self.servers.append(Process(stack, name.with_suffix(".log"), SERVER, "-c", name.with_suffix(".conf")))
        wait_until("NATS to listen", lambda: all(map(is_listening, ports)))
        urls = ",".join(f"tls://{address}" for address in addresses[:BROKERS])
        self.driver = Driver(Process(stack, self.folder / "driver.log", PROGRAMS / "nats-load", urls, *certificates))

    def pids(self) -> list[int]:
        return [server.child.pid for server in self.servers]
