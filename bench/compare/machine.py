"""The limits of the disk under $TMPDIR, and what the machine is."""

import math
import os
import platform
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import IO, NamedTuple

from runner import MB

from .process import output_of
from .system import BROKERS

CHUNK_BYTES = 8 << 20
SYNCS = 500


class Disk(NamedTuple):
    write_megabytes_per_second: float
    read_megabytes_per_second: float
    sync_ms: float


def measure_disk(chunks: int) -> Disk:
    """A thread for each broker has a file of its own, so that copying overlaps the disk's work."""
    chunk, each = os.urandom(CHUNK_BYTES), math.ceil(chunks / BROKERS)

    def append(file: IO[bytes], data: bytes) -> float:
        began = time.perf_counter()
        file.write(data)
        os.fdatasync(file.fileno())
        return time.perf_counter() - began

    def write(file: IO[bytes]) -> None:
        for _ in range(each):
            append(file, chunk)

    def read(file: IO[bytes]) -> None:
        buffer = bytearray(CHUNK_BYTES)
        for number in range(each):
            os.preadv(file.fileno(), [buffer], number * CHUNK_BYTES)

    def rate(work: Callable[[IO[bytes]], None]) -> float:
        for file in files:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began = time.perf_counter()
        list(threads.map(work, files))
        return BROKERS * each * CHUNK_BYTES / MB / (time.perf_counter() - began)

    os.sync()
    with ExitStack() as stack, ThreadPoolExecutor(BROKERS) as threads:
        files = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(BROKERS)]
        return Disk(rate(write), rate(read), 1000 * median(append(files[0], chunk[:1024]) for _ in range(SYNCS)))


def evict(folder: Path) -> None:
    """Takes its files out of the page cache."""
    os.sync()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def describe() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    files = output_of("df", "--output=fstype", tempfile.gettempdir()).split()[-1]
    cores = len(os.sched_getaffinity(0))
    return f"{model or platform.machine()}, {cores} cores, {memory:.0f} GiB, {files}, Linux {platform.release()}"
