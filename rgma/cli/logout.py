"""`rgma logout`: forget a token that `rgma login` has stored."""

import argparse

from rgma.client import logins
from rgma.client.locator import Address
from rgma.model.errors import PermanentError


def run(args: argparse.Namespace) -> int:
    stored = logins.read()
    url = str(Address.parse(args.url).dialled()) if args.url else next(reversed(stored), "any node")
    if url not in stored:
        raise PermanentError("not_found", f"You are not logged in to {url}.")
    logins.store(url, None)
    print(f"Logged out of {url}.")
    return 0
