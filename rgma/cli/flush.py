"""`rgma flush`: send the spools that ended processes have left."""

import argparse
import logging
import threading

from rgma.cli.running import complain, counted
from rgma.client.locator import Locator
from rgma.client.orphans import send_orphans


def run(args: argparse.Namespace) -> int:
    logging.getLogger("rgma").setLevel(logging.ERROR)  # Refusals are reported below, in full.
    status, found = 0, False
    for outcome in send_orphans(Locator.from_environment(), threading.Event(), any_node=True):
        found = True
        if outcome.rows:
            print(f"Sent {counted(outcome.rows, 'row')} to {outcome.table}.")
        if outcome.refusal:
            complain(outcome.refusal)
        if outcome.obstacle:
            complain(f"Rows still wait in {outcome.folder}. {outcome.obstacle}")
        if outcome.refusal or outcome.obstacle:
            status = 1
    if not found:
        print("No spool is waiting.")
    return status
