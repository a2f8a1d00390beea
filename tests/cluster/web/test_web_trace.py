"""A job's time line, findings and communication matrix, in Chromium."""

import re
import time
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
from browsing import MARKUP, card, visit
from harness import Federation
from playwright.sync_api import expect

START = 1_700_000_000_000_000_001  # No double holds it.
MS = 1_000_000
LEFT, RIGHT, AXIS, ROW = 170, 14, 24, 16  # The time line's margins and rows, in pixels.


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """The site serves the page, and its worker holds the events."""
    with Federation(tmp_path_factory.mktemp("web")) as federation:
        federation.add("site")
        federation.add("worker", worker=True)
        yield federation.nodes


def event(rank, at, kind, name=None, **more):
    return {"pid": 100 + rank, "rank": rank, "thread": 0, "time": at, "kind": kind, "name": name} | more


def call(rank, name, began, ended, depth=0):
    return [
        event(rank, began, "enter", name, depth=depth),
        event(rank, ended, "exit", name, depth=depth, duration=ended - began),
    ]


def message(sender, receiver, sent, received, sequence=0):
    both = {"tag": 7, "communicator": 0, "bytes": 4096, "sequence": sequence, "depth": 1}
    return [
        event(sender, sent, "send", "MPI_Send", peer=receiver, **both),
        event(receiver, received, "receive", "MPI_Recv", peer=sender, **both),
    ]


def life(rank, ended, how="exit"):
    return [event(rank, 0, "start", thread=None), event(rank, ended, "end", how, thread=None)]


def store(nodes, gid, events, start=START):
    rows = [{"gid": gid, "owner": "ann", "host": "worker"} | e | {"time": start + e["time"]} for e in events]
    columns = {name: [row.get(name) for row in rows] for name in set().union(*rows)}
    columns["time"] = pa.array(columns["time"], pa.timestamp("ns"))
    nodes["worker"].load("monitor.trace_events", pa.table(columns))


def statement(page):
    address = card(page, "Time line").get_by_role("link").get_attribute("href")
    return parse_qs(address.partition("?")[2])["q"][0]


def expect_tip(page, across, down, *texts):
    """Points at a share of the time in view, and pixels below the axis."""
    canvas = card(page, "Time line").locator("canvas")
    x = LEFT + across * (canvas.bounding_box()["width"] - LEFT - RIGHT)
    tip, deadline = card(page, "Time line").locator(".tip"), time.monotonic() + 30
    while True:
        canvas.hover(position={"x": x, "y": AXIS + down})
        shown = tip.text_content() if tip.is_visible() else ""
        if all(text in shown for text in texts):
            return
        assert time.monotonic() < deadline, shown


def test_regions_and_messages_are_exact_and_a_late_sender_is_found(page, nodes):
    events = [*life(0, 1000 * MS), *life(1, 1000 * MS), *message(0, 1, 600 * MS, 800 * MS + 1)]
    events += call(0, MARKUP, 10 * MS, 500 * MS + 2) + call(0, "MPI_Send", 599 * MS, 610 * MS)
    store(nodes, MARKUP, events + call(1, "MPI_Recv", 100 * MS, 801 * MS))
    visit(page, nodes["site"], "job", gid=MARKUP, owner="ann")
    line = card(page, "Time line")
    expect(line.locator(".status")).to_have_text("12 events · 1 s in view · 1 arrow")
    expect_tip(page, 0.3, 8, MARKUP, "22:13:20.010000001", "22:13:20.500000003", "490,000,002 ns")
    expect_tip(page, 0.7, 18, "rank 0 to rank 1", "4,096 bytes", "200,000,001 ns")
    expect(card(page, "Findings")).to_contain_text("Rank 0 sends late: rank 1 waited 0.500 s")
    card(page, "Communication matrix").locator("canvas").hover(position={"x": 300, "y": 100})
    expect(card(page, "Communication matrix").locator(".tip")).to_contain_text("0To rank1Sent1 message")

    line.locator("canvas").press("w")
    expect(page).to_have_url(re.compile(f"from={START + 250 * MS}&to={START + 750 * MS}"))
    page.reload()
    expect(line.locator(".status")).to_contain_text("500 ms in view")
    expect_tip(page, 0.2, 29, "MPI_Recv", "701,000,000 ns")  # It begins and ends out of view.
    line.locator("canvas").press("Escape")
    expect(line.locator(".status")).to_contain_text("1 s in view")


def test_a_hanging_job_shows_its_open_calls_until_they_return(page, nodes):
    start = time.time_ns() - 600_000 * MS
    events = [event(rank, 0, "start", thread=None) for rank in (0, 1)]
    events += [event(rank, MS, "enter", "main", depth=0) for rank in (0, 1)]
    events += [event(rank, 2 * MS, "enter", "MPI_Recv", depth=1, peer=1 - rank) for rank in (0, 1)]
    store(nodes, "stuck", events, start)
    visit(page, nodes["site"], "job", gid="stuck", owner="ann")
    expect(card(page, "Findings")).to_contain_text("may be deadlocked")
    expect_tip(page, 0.9, 8, "main", "Still open after10 min")
    expect_tip(page, 0.9, ROW + 8, "MPI_Recv", "Still open", "With rank1")

    later = [call(0, "MPI_Recv", 2 * MS, 300_000 * MS, depth=1)[1], life(1, 400_000 * MS, "abrupt")[1]]
    store(nodes, "stuck", later, start)
    expect_tip(page, 0.3, ROW + 8, "MPI_Recv", "299,998,000,000 ns")
    expect_tip(page, 0.3, 3 * ROW + 12, "Rank 1", "Died after6 min")


def test_short_calls_are_merged_until_a_zoom_parts_them(page, nodes):
    events = [*life(0, 3000 * MS), *life(1, 3000 * MS)]
    for step in range(3000):
        events += call(0, "tick", step * MS, step * MS + 900_000)
        events += message(0, 1, step * MS + 1, step * MS + 50, step)
    store(nodes, "busy", events)
    visit(page, nodes["site"], "job", gid="busy", owner="ann")
    line = card(page, "Time line")
    expect(line.locator(".status")).to_contain_text("3,000 messages: zoom in for arrows")
    expect_tip(page, 0.5, 10, "tick", "Calls", "In all")
    steps = nodes["site"].rows(f"EXPLAIN {statement(page)}")
    [share] = [detail for step, node, detail in steps if (step, node) == ("ask", "worker")]
    assert len(nodes["worker"].rows(share.partition(": ")[2])) < 600  # Of 6,000 exits and sends.
    box = line.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 612, box["y"] + 30)
    page.mouse.up()
    expect(line.locator(".status")).to_contain_text(re.compile(r"· 3\d arrows"))
    visit(
        page, nodes["site"], "job", gid="busy", owner="ann", **{"from": START + 7 * MS, "to": START + 8 * MS}
    )
    expect_tip(page, 0.5, 8, "22:13:20.007000001", "Took900,000 ns")


def test_hundreds_of_ranks_are_read_a_screen_at_a_time(page, nodes):
    events = []
    for rank in range(512):
        events += life(rank, 100 * MS) + call(rank, f"part {rank % 4}", MS, 60 * MS)
        events += message(rank, (rank + 1) % 512, 70 * MS, 80 * MS, rank % 2)
    store(nodes, "wide", events)
    visit(page, nodes["site"], "job", gid="wide", owner="ann")
    page.get_by_label("Go to rank").fill("401")
    expect_tip(page, 0.3, 8, "Rank 401", "part 1")
    assert " 502," in statement(page)
    assert " 102," not in statement(page)
    card(page, "Communication matrix").locator("canvas").hover(position={"x": 56, "y": 20})
    expect(card(page, "Communication matrix").locator(".tip")).to_contain_text("0\N{EN DASH}7Sent7 messages")


def test_summaries_and_lost_events_are_shown_for_what_they_are(page, nodes):
    events = [*life(0, 4000 * MS), event(0, 3000 * MS, "lost", count=12)]
    events += [event(0, 1900 * MS, "exit", "solve", depth=0, count=500, duration=800 * MS)]
    store(nodes, "thinned", events)
    visit(page, nodes["site"], "job", gid="thinned", owner="ann")
    expect_tip(page, 0.25, 10, "solve", "Calls500", "800,000,000 ns")
    expect_tip(page, 0.75, 4, "lost", "Count12")
    expect(card(page, "Findings")).to_contain_text("events were lost (12 in all)")
