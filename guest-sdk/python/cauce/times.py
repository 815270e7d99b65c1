"""Between Python's times and the broker's, which are milliseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)

# The units of `cauce`'s own options, in seconds.
_UNITS = {
    name: seconds
    for names, seconds in [
        ("ns nsec", 1e-9),
        ("us usec", 1e-6),
        ("ms msec millis", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
        ("M month months", 2_630_016),
        ("y year years", 31_557_600),
    ]
    for name in names.split()
}
_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")


def from_millis(millis: int) -> datetime:
    return EPOCH + MILLISECOND * millis


def to_millis(time: datetime | int) -> int:
    if isinstance(time, datetime):
        if time.tzinfo is None:
            raise ValueError(f"the time {time} has no time zone")
        return (time - EPOCH) // MILLISECOND
    if not isinstance(time, int) or not -(2**63) <= time < 2**63:
        raise ValueError(f"{time!r} is neither a datetime nor whole milliseconds since 1970")
    return time


def parse_duration(text: str) -> timedelta:
    """Reads the likes of `90s` and `1m 30s`."""
    if text == "0":
        return timedelta()
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise ValueError("expected a duration such as 90s or 1m 30s")
    return timedelta(seconds=sum(float(count) * _UNITS[unit] for count, unit in terms))
