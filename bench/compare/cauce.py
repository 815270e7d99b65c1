"""Cauce, loaded through its own client or through Kafka's."""

import tomllib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cluster import CAUCE, GUESTS, throwaway, wait_until

from .certificates import Certificates
from .driver import Driver
from .kafka import connection, java_driver
from .process import Process
from .settings import Jvm, Settings
from .system import INPUT, OUTPUT, Processor

FUNCTION = "rule"


class Cauce(Processor):
    def __init__(
        self, stack: ExitStack, kafka_client: tuple[Settings, Jvm] | None = None, codec: str = "none", memory: str = ""
    ) -> None:
        self.codec = codec
        self.cluster = stack.enter_context(throwaway())
        if memory:
            self.cluster.set_memory(memory)
        self.folder, context = self.cluster.folder, self.cluster.folder / "context.toml"
        if kafka_client is None:
            self.driver = Driver(
                Process(stack, self.folder / "driver.log", CAUCE.with_name("cauce-load"), context, codec)
            )
            return
        files, (settings, jvm) = tomllib.loads(context.read_text()), kafka_client
        certificates = Certificates(*(self.folder / files[name] for name in Certificates._fields))
        addresses = [broker["kafka_address"] for broker in self.cluster.run("cluster", "status")["brokers"]]
        self.driver = java_driver(stack, self.folder, connection(self.folder, addresses, certificates) | settings, jvm)

    def pids(self) -> list[int]:
        return [broker.pid for broker in self.cluster.brokers.values()]

    def deploy(self, rule: str, tasks: int) -> None:
        options = ("--input", INPUT, "--output", OUTPUT, "--compression", self.codec)
        self.cluster.run("function", "deploy", FUNCTION, GUESTS / f"{rule}.wasm", *options)
        self.cluster.settle()
        wait_until("the tasks to run", lambda: sum(map(bool, self.runners())) == tasks)

    def prepare_kill(self) -> Callable[[], None]:
        def is_home() -> bool:
            return [partition()["leader"]] == self.runners() == [home]

        def partition() -> Any:
            return self.cluster.run("topic", "describe", INPUT)["partitions"][0]

        self.cluster.settle()
        # A leader anywhere else is about to hand over. The kill then takes the leader of the input too.
        home = partition()["replicas"][0]
        wait_until("the task and its input to be led by their preferred broker", is_home)
        return self.cluster.brokers[home].kill

    def revive(self) -> None:
        self.cluster.up()

    def runners(self) -> list[int | None]:
        return [task["broker"] for task in self.cluster.run("group", "describe", FUNCTION)["partitions"]]
