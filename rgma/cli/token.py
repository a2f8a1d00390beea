"""`rgma token`: print the owner's token, or the one that nodes join with."""

import argparse

from rgma.client import local
from rgma.model.errors import PermanentError


def run(args: argparse.Namespace) -> int:
    data = args.data
    if data is None:
        node = local.own_node()
        data = node.data if node else local.default_data_dir()
    path = local.join_token_path(data) if args.kind == "join" else local.owner_token_path(data)
    if (token := local.token_in(path)) is None:
        raise PermanentError(
            "not_found",
            f"{data} holds no {path.name}. A node writes one at its first start: run `rgma serve`, "
            "or name its folder with --data.",
        )
    print(token)
    return 0
