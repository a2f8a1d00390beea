"""What a node allows. The `[limits]` table of its configuration sets these."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(gt=0, le=10**9)]
Amount = Annotated[float, msgspec.Meta(gt=0, le=10**9)]
AmountOrNone = Annotated[float, msgspec.Meta(ge=0, le=10**9)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    statement_mb: Amount = 8
    bulk_mb: Amount = 65_536
    batch_mb: Amount = 256
    query_seconds: Amount = 600
    query_memory_mb: Annotated[int, msgspec.Meta(ge=32, le=10**9)] = 1024
    trace_query_memory_mb: Annotated[int, msgspec.Meta(ge=32, le=10**9)] = 1024
    queries: Annotated[int, msgspec.Meta(gt=0, le=1024)] = 16
    subscriptions: Count = 10_000
    caller_queries: Annotated[int, msgspec.Meta(gt=0, le=1024)] = 4
    caller_subscriptions: Count = 2000
    caller_producers: Count = 10_000
    caller_disk_mb: Amount = 102_400
    latest_memory_mb: Amount = 128
    held_mb: Amount = 10_240
    disk_reserve_mb: AmountOrNone = 2048
    disk_mb: AmountOrNone = 0


def megabytes(amount: float) -> int:
    return int(amount * 2**20)
