"""How a function fails, and how its exceptions are told to whoever runs it."""

import os
import traceback

_PACKAGE = os.path.dirname(__file__) + os.sep
_PLACES_MAX = 5


class Failure(Exception):
    """Raise `Reject` or `Retry`. Either discards all that the event did."""


class Reject(Failure):
    """No attempt would succeed, so the event is a dead letter at once."""


class Retry(Failure):
    """Another attempt may succeed. Any other exception is taken as this."""


class DeploymentError(Exception):
    """The function cannot run as it is declared or deployed."""


def describe(error: BaseException) -> str:
    """One line. An exception that nobody meant as a verdict comes with its type and where it was raised."""
    if isinstance(error, Failure | DeploymentError):
        return str(error) or type(error).__name__
    places = [
        f"{os.path.basename(frame.f_code.co_filename)}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((_PACKAGE, "<"))
    ]
    if len(places) > _PLACES_MAX:
        # The outermost are the user's own, and the innermost is where it went wrong.
        places[_PLACES_MAX - 1 : -1] = []
    what = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return f"{what} (at {', from '.join(reversed(places))})" if places else what
