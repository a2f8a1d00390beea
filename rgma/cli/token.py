"""`rgma token`: print the owner's token."""

import argparse

from rgma.client import local
from rgma.model.errors import PermanentError


def run(args: argparse.Namespace) -> int:
    data = args.data
    if data is None:
        node = local.own_node()
        data = node.data if node else local.default_data_dir()
    if (token := local.owner_token(data)) is None:
        raise PermanentError(
            "not_found",
            f"{data} holds no token. A node writes one at its first start: run `rgma serve`, "
            "or name its folder with --data.",
        )
    print(token)
    return 0
