"""Whatever a process shares, the reader lives, gives valid Arrow, and goes on serving the others.

RGMA_FUZZ_ROUNDS asks for a longer run.
"""

import fcntl
import mmap
import os
import random
import socket
import struct
from contextlib import ExitStack

import psutil
import pytest
from tracing import Trace, environment, run

from rgma.trace import layout, message
from rgma.trace.layout import LossWord, ProcessWord, RingWord
from rgma.trace.reader import Mode, Reader

SLOTS = layout.FEWEST_SLOTS
EDGES = [0, 1, -1, 2, 7, SLOTS - 1, SLOTS, SLOTS + 1, 2**16, 2**22, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]


class Impostor(ExitStack):
    """Speaks the library's protocol, truthfully until it is told otherwise."""

    def __init__(self, reader):
        super().__init__()
        self.line = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.line.connect(f"\0{reader.address[1:]}")
        self.page_file, self.page = self.memory(layout.HEADER_BYTES + layout.NAMES_BYTES)
        self.ring_file, self.ring = self.memory(layout.ring_bytes(SLOTS))
        names = b"a\0\0b\0%d %s\0a\0%f\0"
        self.page[layout.HEADER_BYTES : layout.HEADER_BYTES + len(names)] = names
        put(self.page, ProcessWord.MAGIC, layout.MAGIC)
        put(self.page, ProcessWord.NAMES_SIZE, len(names))
        put(self.ring, RingWord.SLOTS, SLOTS)

    def memory(self, size, seals=fcntl.F_SEAL_SHRINK):
        file = os.memfd_create("impostor", os.MFD_ALLOW_SEALING)
        self.callback(os.close, file)
        os.ftruncate(file, size)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
        return file, self.enter_context(mmap.mmap(file, size))

    def send(self, *files):
        socket.send_fds(self.line, [b"\0"], files)

    def fill(self, chance):
        """With events that pass the reader's checks, but make no sense."""
        at = layout.HEADER_BYTES
        for name, dtype in layout.COLUMNS.items():
            size = SLOTS * dtype.itemsize
            data = chance.randbytes(size)
            if mask := {"name": 3, "parent": 3, "kind": 7, "size": 15}.get(name):
                data = (int.from_bytes(data) & int.from_bytes(dtype.type(mask).tobytes() * SLOTS)).to_bytes(
                    size
                )
            self.ring[at : at + size] = data
            at += size + layout.COLUMN_GAP
        self.ring[at:] = chance.randbytes(len(self.ring) - at)

    def vandalise(self, chance):
        memory, words = chance.choice([(self.page, ProcessWord), (self.ring, RingWord)])
        match chance.randrange(4):
            case 0 | 1:
                put(memory, chance.choice([*words, *LossWord]), chance.choice(EDGES))
            case 2:
                self.page[layout.HEADER_BYTES + chance.randrange(16)] = chance.choice(b"\0\xff%")
            case 3:
                at = chance.randrange(len(self.ring) - 64)
                self.ring[at : at + 64] = chance.randbytes(64)


def put(memory, word, value):
    struct.pack_into("=q", memory, word, value)


def play(reader, chance):
    with Impostor(reader) as impostor:
        impostor.fill(chance)
        put(impostor.page, ProcessWord.CLOCK, chance.randrange(2))
        if chance.random() < 0.3:
            impostor.vandalise(chance)
        impostor.send(impostor.page_file)
        impostor.send(impostor.ring_file)
        head = 0
        for _ in range(3):
            head += chance.randrange(SLOTS)
            put(impostor.ring, RingWord.HEAD, head)
            if chance.random() < 0.5:
                impostor.vandalise(chance)
            try:
                impostor.send()
            except ConnectionError:
                break
            yield from reader.read(0)
        put(impostor.page, ProcessWord.ENDED, chance.choice(EDGES) or 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.timeout(0 if "RGMA_FUZZ_ROUNDS" in os.environ else 120)
def test_fuzzed_rings_give_valid_arrow_and_leak_nothing(scenes):
    rounds = int(os.environ.get("RGMA_FUZZ_ROUNDS", 150))
    endings, rows = set(), 0
    descriptors = psutil.Process().num_fds()
    with Reader(admit=lambda p: chance.choice(list(Mode)) if p.pid == os.getpid() else Mode.ON) as reader:
        for seed in range(rounds):
            chance = random.Random(seed)
            for _, events in play(reader, chance):
                events.validate(full=True)
                rows += len(events)
                for row in events.slice(max(0, len(events) - 10)).drop_columns("time").to_pylist():
                    message(row["format"] or "", row["arguments"])
                    endings |= {row["name"]} if row["kind"] == "end" else set()
        run([scenes, "counting", 1000], environment(reader.address))
        reader.stop()
        trace = Trace(reader)
        trace.read_all()
        assert not reader.processes
    assert psutil.Process().num_fds() <= descriptors
    assert not [mapping for mapping in psutil.Process().memory_maps() if "impostor" in mapping.path]
    assert trace.count(f"kind = 'counter' AND pid <> {os.getpid()}") == 1000
    assert endings >= {"exit", "damaged"} and rows > 100 * rounds


def test_memory_that_could_fault_is_refused(tmp_path, caplog):
    size = layout.ring_bytes(SLOTS)
    (tmp_path / "plain").write_bytes(bytes(size))
    with Reader() as reader, (tmp_path / "plain").open("r+b") as plain:
        for bad_ring, cause in [
            (lambda impostor: impostor.memory(size, seals=0)[0], "other than a sealed memfd"),
            (lambda impostor: plain.fileno(), "other than a sealed memfd"),
            (lambda impostor: impostor.line.fileno(), "other than a sealed memfd"),
            (lambda impostor: impostor.memory(8)[0], "a memfd of 8 bytes"),
            (lambda impostor: impostor.memory(size)[0], "claims 0 slots"),
        ]:
            caplog.clear()
            with Impostor(reader) as impostor:
                impostor.send(impostor.page_file)
                impostor.send(bad_ring(impostor))
                [batch] = reader.read(10)
            assert batch.events["name"].to_pylist() == [None, "damaged"]
            assert cause in caplog.text
