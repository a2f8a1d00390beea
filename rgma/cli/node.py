"""`rgma node forget`: remove a node that will not return."""

import argparse
import json

import rgma
from rgma.cli.running import printable
from rgma.client import protocol


def run(args: argparse.Namespace) -> int:
    with rgma.connect() as db:
        reply = json.loads(db.send(protocol.forget(args.name, args.force)).body)
    print(printable(f"Forgot {reply['forgotten']}."), "Lost:" if reply["lost"] else "Nothing was lost.")
    for loss in reply["lost"]:
        print(f"  {printable(loss)}")
    return 0
