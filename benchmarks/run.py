"""Times duly on throw-away stores."""

import argparse
import logging
import signal
import sys
from importlib import import_module

COMMANDS = {
    "peers": "duly beside the fastest other queues on each store",
    "matrix": "every feature through every interface, sorted by its distance from the plain path",
    "features": "each feature's own workload",
}


def main():
    listing = "\n".join(f"  {name:10}{about}" for name, about in COMMANDS.items())
    layout = {"prog": "scripts/benchmark", "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser(description=f"{__doc__}\n\n{listing}", **layout)
    parser.add_argument("command", choices=COMMANDS, help="each has its own --help")
    name = parser.parse_args(sys.argv[1:2]).command
    command = import_module("features" if name == "features" else f"{name}.command")
    parser = argparse.ArgumentParser(prog=f"scripts/benchmark {name}", description=command.__doc__)
    parser.add_argument("--save", action="store_true", help="write the figures into the pages that show them")
    command.declare(parser)
    logging.disable(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    return command.run(parser.parse_args(sys.argv[2:]))


if __name__ == "__main__":
    sys.exit(main())
