"""How far a host's clock is from the time line that all hosts share: that of the catalog's node.

Each asks its parent for the time, as NTP does. The answer was given at some moment of the round trip, so the
shortest trip bounds the difference best. All values are nanoseconds.
"""

from collections.abc import Iterable
from typing import NamedTuple

TRIPS = 8


class Offset(NamedTuple):
    ns: int = 0  # To add to the host's clock.
    error: int | None = None  # The most that it can be out by. None until it has been measured.


class Trip(NamedTuple):
    left: int
    theirs: int
    their_offset: Offset
    returned: int


def estimate(trips: Iterable[Trip], previous: Offset) -> Offset:
    """Clocks that NTP keeps agree better than this can tell, so it changes nothing that the trips allow."""
    trip = min(trips, key=lambda trip: abs(trip.returned - trip.left))
    base, slack = trip.their_offset, abs(trip.returned - trip.left) // 2
    measured = trip.theirs - (trip.left + trip.returned) // 2 + base.ns
    allowed = (ns for ns in (previous.ns, base.ns, measured) if abs(ns - measured) <= slack)
    ns = next(allowed)
    return Offset(ns, None if base.error is None else base.error + slack + abs(ns - measured))
