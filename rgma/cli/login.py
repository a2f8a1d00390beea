"""`rgma login`: check a token with its node, and keep it for this user's clients."""

import argparse
import getpass
import json
import sys
from contextlib import closing

from rgma.cli.running import printable
from rgma.client import logins, protocol
from rgma.client.locator import Locator
from rgma.client.transport import Transport
from rgma.model.errors import PermanentError


def run(args: argparse.Namespace) -> int:
    try:
        token = (getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()).strip()
    except (EOFError, UnicodeError):
        token = ""
    if not token:
        raise PermanentError("invalid_request", "Give the token at the prompt, or on standard input.")
    url = args.url or Locator.from_environment().destination.url
    locator = Locator.from_environment(url, token, args.ca)
    with closing(Transport(locator, 0)) as transport:
        name = json.loads(transport.send_once(protocol.caller()).body)["name"]
    url = str(locator.locate().address)
    logins.store(url, logins.Login(token, locator.settings.ca))
    print(printable(f"Logged in to {url} as {name}."))
    return 0
