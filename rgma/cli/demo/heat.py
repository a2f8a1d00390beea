"""The demo's job: four ranks spread heat round a ring, and one has more than its share of the work."""

import multiprocessing
import time
from multiprocessing.connection import Connection

from rgma import trace

RANKS, STEPS, SLOW_RANK = 4, 16, 2
_SECONDS_A_STEP = 0.02
_HALO_BYTES = 8


def solve(rank: int, sides: dict[int, Connection]) -> None:
    trace.process_start(rank)
    heat, counter = float(rank == 0), trace.counter("heat")
    for step in range(STEPS):
        with trace.region("compute"):
            time.sleep(_SECONDS_A_STEP * (3 if rank == SLOW_RANK and step % 8 >= 3 else 1))
        with trace.region("send halo"):
            for peer, side in sides.items():
                trace.send(peer, 0, _HALO_BYTES)
                side.send(heat)
        halo = []
        for peer, side in sides.items():
            with trace.region("wait for halo"):
                halo.append(side.recv())
                trace.receive(peer, 0, _HALO_BYTES)
        counter(heat := (heat + sum(halo)) / 3)
    trace.process_exit(0)


def main() -> None:
    pipes = [multiprocessing.Pipe() for _ in range(RANKS)]  # From each rank to the next.
    ranks = []
    for rank in range(RANKS):
        sides = {(rank - 1) % RANKS: pipes[rank - 1][1], (rank + 1) % RANKS: pipes[rank][0]}
        ranks.append(multiprocessing.get_context("fork").Process(target=solve, args=(rank, sides)))
        ranks[-1].start()
    for process in ranks:
        process.join()


if __name__ == "__main__":
    main()
