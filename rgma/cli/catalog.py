"""`rgma catalog move`: put a stopped first node's catalog into etcd."""

import argparse
import asyncio
import os

from rgma.server.moving import move_catalog
from rgma.server.settings import load_settings


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args.config, {"data": str(args.data)} if args.data else {})
    token = os.environ.get("RGMA_JOIN_TOKEN", "").strip()
    revision = asyncio.run(move_catalog(settings, args.url, token))
    print(f"{args.url} has the catalog, at revision {revision}. Start the node again.")
    return 0
