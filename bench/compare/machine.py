"""The limits of the disk under $TMPDIR, and what the machine is."""

import os
import platform
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from runner import MB

from .process import output_of

CHUNK_BYTES = 8 << 20
SYNCS = 500


class Disk(NamedTuple):
    write_megabytes_per_second: float
    read_megabytes_per_second: float
    sync_ms: float


def measure_disk(chunks: int) -> Disk:
    chunk = bytearray(os.urandom(CHUNK_BYTES))
    os.sync()
    with tempfile.TemporaryFile(buffering=0) as file:

        def append(data: bytearray) -> float:
            began = time.perf_counter()
            file.write(data)
            os.fdatasync(file.fileno())
            return time.perf_counter() - began

        writing = sum(append(chunk) for _ in range(chunks))
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0)
        began = time.perf_counter()
        while file.readinto(chunk):
            pass
        reading, megabytes = time.perf_counter() - began, chunks * CHUNK_BYTES / MB
        return Disk(megabytes / writing, megabytes / reading, 1000 * median(append(chunk[:1024]) for _ in range(SYNCS)))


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
