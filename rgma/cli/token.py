"""`rgma token`: print a node's own tokens, or issue, list and revoke its users'."""

import argparse
import json
from contextlib import closing
from typing import Any

from rgma.cli.running import complain, print_lines, printable
from rgma.client import local, protocol
from rgma.client.locator import Locator
from rgma.client.transport import Transport
from rgma.model.errors import PermanentError

_COLUMNS = ("id", "name", "groups", "admin", "scopes", "expires", "issuer")


def run(args: argparse.Namespace) -> int:
    if args.action == "create":
        wanted = {"name": args.name, "groups": args.group, "admin": args.admin, "scopes": args.scope}
        token = _ask(args, protocol.issue_token(wanted | {"expires": args.expires}))
        complain(f"Issued token {token['id']} to {token['name']}. It cannot be shown again.")
        print(token["token"])
    elif args.action == "list":
        tokens = _ask(args, protocol.list_tokens())["tokens"]
        rows = [_COLUMNS, *(tuple(_cell(token[name]) for name in _COLUMNS) for token in tokens)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print_lines(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows])
    elif args.action == "revoke":
        token = _ask(args, protocol.revoke_token(args.id))
        print(printable(f"Revoked token {token['id']} of {token['name']}."))
    else:
        print(_own_token(args))
    return 0


def _ask(args: argparse.Namespace, request: protocol.Request) -> Any:
    """Only once: a second try could issue a second token."""
    locator = Locator(None, None, args.data.resolve()) if args.data else Locator.from_environment()
    with closing(Transport(locator, 0)) as transport:
        return json.loads(transport.send_once(request).body)


def _cell(value: object) -> str:
    if isinstance(value, list):
        value = ",".join(value)
    return "yes" if value is True else printable(str(value or "-"))


def _own_token(args: argparse.Namespace) -> str:
    data = args.data
    if data is None:
        node = local.own_node()
        data = node.data if node else local.default_data_dir()
    path = local.owner_token_path(data)
    if args.action == "join":
        if path.exists() and not local.join_token_path(data).exists():
            raise PermanentError("not_found", f"{data} is a worker's, and has no join token. Ask its site.")
        path = local.join_token_path(data) if args.trusted else local.worker_token_path(data)
    if (token := local.token_in(path)) is None:
        raise PermanentError(
            "not_found",
            f"{data} holds no {path.name}. A node writes one at its first start: run `rgma serve`, "
            "or name its folder with --data.",
        )
    return token
