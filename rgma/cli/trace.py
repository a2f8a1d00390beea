"""`rgma trace flags`: print what a compiler needs to build a traced program."""

import argparse
import shlex

from rgma.trace import library


def run(args: argparse.Namespace) -> int:
    compiling = [] if args.link and not args.compile else library.compiler_flags()
    linking = [] if args.compile and not args.link else library.linker_flags()
    print(shlex.join(compiling + linking))
    return 0
