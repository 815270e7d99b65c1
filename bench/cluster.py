"""A throwaway development cluster, driven through the `cauce` command."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target")).absolute()
CAUCE = Path(os.environ.get("CAUCE", TARGET / "release/cauce"))
GUESTS = Path(os.environ.get("CAUCE_GUESTS", TARGET / "guests"))

QUIET_SECONDS = 2
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


class Failure(Exception):
    """The cluster did something that leaves nothing to measure."""


def wait_until(what: str, condition: Callable[[], bool], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.1)


def cpu_seconds(pid: int) -> float:
    # The process's name comes before these fields, and may hold spaces.
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Broker:
    id: int
    pid: int
    address: str
    data_dir: Path
    config: Path

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def peak_resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10

    def budget_bytes(self) -> int:
        number, unit = tomllib.loads(self.config.read_text())["memory"].split()
        return int(float(number) * UNITS[unit])


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.brokers: dict[int, Broker] = {}

    def command(self, *args: object) -> list[str]:
        return [str(arg) for arg in (CAUCE, "--context", self.folder / "context.toml", "--json", *args)]

    def run(self, *args: object) -> Any:
        return json.loads(self.output(*args))

    def output(self, *args: object) -> bytes:
        done = subprocess.run(self.command(*args), stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode != 0:
            raise Failure(f"cauce {' '.join(map(str, args))}: {done.stderr.decode().strip()}")
        return done.stdout

    @contextmanager
    def spawn(self, *args: object, stderr: int | None = None) -> Iterator[subprocess.Popen[str]]:
        pipe = subprocess.PIPE
        process = subprocess.Popen(self.command(*args), stdin=pipe, stdout=pipe, stderr=stderr, text=True)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.close()

    def produce(self, topic: str, records: Iterable[dict[str, object]]) -> None:
        with self.spawn("produce", topic, "--records", "-") as producer:
            assert producer.stdin
            with suppress(BrokenPipeError):
                producer.stdin.writelines(json.dumps(record) + "\n" for record in records)
            producer.communicate()
            if producer.returncode != 0:
                raise Failure(f"cannot produce to {topic}")

    def up(self) -> None:
        self.brokers = {
            broker["id"]: Broker(
                broker["id"], broker["pid"], broker["grpc"], Path(broker["data_dir"]), Path(broker["config"])
            )
            for broker in self.run("dev", "up", "--dir", self.folder)["brokers"]
        }

    def set_memory(self, budget: str) -> None:
        self.run("dev", "down", "--dir", self.folder)
        for config in (broker.config for broker in self.brokers.values()):
            config.write_text(re.sub(r"(?m)^memory = .*", f'memory = "{budget}"', config.read_text()))
        self.up()

    def check_alive(self) -> None:
        for broker in self.run("dev", "status", "--dir", self.folder)["brokers"]:
            if broker["pid"] != self.brokers[broker["id"]].pid:
                raise Failure(f"broker {broker['id']} stopped by itself")

    def elections(self) -> list[int]:
        return [broker["elections"] for broker in self.run("cluster", "status")["brokers"]]

    def settle(self) -> None:
        """Waits until every group is whole and no leader has changed for a while."""

        def is_settled() -> bool:
            self.check_alive()
            before = self.elections()
            time.sleep(QUIET_SECONDS)
            status = self.run("cluster", "status")
            return not (status["unavailable"] or status["degraded"] or status["moving"]) and self.elections() == before

        wait_until("the cluster to settle", is_settled, 300)

    def disk_bytes(self, under: str = "") -> int:
        total = 0
        for broker in self.brokers.values():
            for folder, _, names in os.walk(broker.data_dir / under):
                for name in names:
                    with suppress(FileNotFoundError):
                        total += Path(folder, name).stat().st_blocks * 512
        return total


@contextmanager
def throwaway() -> Iterator[Cluster]:
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="cauce-bench-")))
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, cluster.folder)
        cleanup.callback(cluster.run, "dev", "down", "--dir", cluster.folder)
        try:
            cluster.up()
            yield cluster
            cluster.check_alive()
        except Exception:
            # The logs are about to be deleted.
            for log in sorted(cluster.folder.glob("cluster/*/broker.log")):
                print(f"{log.parent.name}:", *log.read_text().splitlines()[-20:], sep="\n  ", file=sys.stderr)
            raise
