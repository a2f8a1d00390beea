"""A set of log positions, small enough for an erasure of a hundred million rows."""

from collections.abc import Iterator, Mapping

import numpy as np

_BLOCK_BITS = 16
_BLOCK = 1 << _BLOCK_BITS


class PositionSet:
    def __init__(self, packed: Mapping[int, bytes] = {}) -> None:
        self._blocks = {
            block: np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_)
            for block, bits in packed.items()
        }

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(flags)) for flags in self._blocks.values())

    def add(self, positions: np.ndarray) -> None:
        for block, rows in _by_block(positions):
            if block not in self._blocks:
                self._blocks[block] = np.zeros(_BLOCK, np.bool_)
            self._blocks[block][positions[rows] % _BLOCK] = True

    def contains(self, positions: np.ndarray) -> np.ndarray:
        found = np.zeros(len(positions), np.bool_)
        for block, rows in _by_block(positions):
            if block in self._blocks:
                found[rows] = self._blocks[block][positions[rows] % _BLOCK]
        return found

    def any_between(self, first: int, end: int) -> bool:
        return any(
            flags[max(first - block * _BLOCK, 0) : end - block * _BLOCK].any()
            for block, flags in self._blocks.items()
            if first >> _BLOCK_BITS <= block <= end >> _BLOCK_BITS
        )

    def packed(self) -> dict[int, bytes]:
        return {block: np.packbits(flags).tobytes() for block, flags in self._blocks.items()}


def _by_block(positions: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each block that the positions touch, with the indexes of those in it."""
    blocks = positions >> _BLOCK_BITS
    order = np.argsort(blocks, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        if len(rows):
            yield int(blocks[rows[0]]), rows
