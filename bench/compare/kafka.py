"""Apache Kafka in KRaft mode, and Kafka Streams."""

import os
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cluster import wait_until

from .certificates import Certificates, issue
from .driver import Driver
from .process import PROGRAMS, Process, free_ports, is_listening, output_of
from .settings import Jvm, Settings
from .system import BROKERS, INPUT, OUTPUT, Log, Processor, scratch_folder

JAVA = Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"


def java(flags: str, *args: object) -> list[object]:
    return [JAVA, *flags.split(), "-cp", f"{PROGRAMS}:{PROGRAMS}/jars/*", *args]


def properties(path: Path, settings: Settings) -> Path:
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


def connection(folder: Path, addresses: list[str], certificates: Certificates) -> Settings:
    return {"bootstrap.servers": ",".join(addresses), "security.protocol": "SSL"} | tls(folder, certificates)


def tls(folder: Path, certificates: Certificates) -> Settings:
    both = folder / "both.pem"
    both.write_text(certificates.key.read_text() + certificates.cert.read_text())
    stores: Settings = {"ssl.truststore.location": certificates.ca, "ssl.keystore.location": both}
    return stores | {"ssl.truststore.type": "PEM", "ssl.keystore.type": "PEM"}


def java_driver(stack: ExitStack, folder: Path, settings: Settings, jvm: Jvm) -> Driver:
    file = properties(folder / "driver.properties", settings)
    return Driver(Process(stack, folder / "driver.log", *java(jvm.driver, "Load", file)))


class Kafka(Log):
    def __init__(self, stack: ExitStack, broker: Settings, client: Settings, jvm: Jvm) -> None:
        self.folder = scratch_folder(stack)
        certificates, ports = issue(self.folder), free_ports(2 * BROKERS)
        addresses = [f"127.0.0.1:{port}" for port in ports]
        common = (broker | tls(self.folder, certificates)) | {
            "process.roles": "broker,controller",
            "controller.quorum.voters": ",".join(f"{node}@{at}" for node, at in enumerate(addresses[BROKERS:])),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "SSL",
            "listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL",
            "ssl.client.auth": "required",
        }
        cluster, configs = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="), []
        for node in range(BROKERS):
            listeners = f"SSL://{addresses[node]},CONTROLLER://{addresses[BROKERS + node]}"
            own = {"node.id": node, "listeners": listeners, "log.dirs": self.folder / f"kafka-{node}"}
            configs.append(properties(self.folder / f"kafka-{node}.properties", common | own))
            format_tool = java("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format")
            output_of(*format_tool, f"--cluster-id={cluster}", "--config", configs[-1])
        self.brokers = [
            Process(stack, config.with_suffix(".log"), *java(jvm.broker, "kafka.Kafka", config)) for config in configs
        ]
        wait_until("Kafka to listen", lambda: all(map(is_listening, ports)))
        self.connection = connection(self.folder, addresses[:BROKERS], certificates)
        self.driver = java_driver(stack, self.folder, self.connection | client, jvm)

    def pids(self) -> list[int]:
        return [broker.child.pid for broker in self.brokers]


class Streams(Kafka, Processor):
    """One instance runs all tasks, which on one machine is the fastest. Each standby replica takes another."""

    def __init__(self, stack: ExitStack, broker: Settings, streams: Settings, client: Settings, jvm: Jvm) -> None:
        super().__init__(stack, broker, client, jvm)
        self.stack, self.settings, self.jvm = stack, streams, jvm
        self.standbys = int(str(streams.get("num.standby.replicas", 0)))
        self.instances: list[Process] = []

    def pids(self) -> list[int]:
        return super().pids() + [instance.child.pid for instance in self.instances]

    def deploy(self, rule: str, tasks: int) -> None:
        self.rule, self.tasks = rule, tasks
        self.instances = [self.launch(number) for number in range(1 + self.standbys)]
        wait_until("Streams to run its tasks", self.is_whole, 300)

    def prepare_kill(self) -> Callable[[], None]:
        wait_until("the standby to catch up", self.is_whole, 300)
        return next(instance for instance in self.instances if instance.ask()["active"]).kill

    def revive(self) -> None:
        self.instances = [it if it.child.poll() is None else self.launch(at) for at, it in enumerate(self.instances)]

    def launch(self, number: int) -> Process:
        name = self.folder / f"streams-{number}"
        own = {"application.id": "rule", "state.dir": name}
        file = properties(name.with_suffix(".properties"), self.connection | self.settings | own)
        command = java(self.jvm.streams, "Pipeline", file, self.rule, INPUT, OUTPUT)
        return Process(self.stack, name.with_suffix(".log"), *command)

    def is_whole(self) -> bool:
        statuses = [instance.ask() for instance in self.instances]
        counts = [sum(status[name] for status in statuses) for name in ("ready", "active", "standby")]
        return counts == [len(statuses), self.tasks, self.tasks * self.standbys]
