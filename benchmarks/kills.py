"""Kills a process with four runs at random, and counts repeated writes, lost runs and failed verifications.

    python -m benchmarks.kills [--kills 500] [--seed 1] [--postgres]

Run it from the source folder. The tests make the same check with fewer kills.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import forking, postgres
from tests.support.random_kills import FAILURES, kill_at_random
from tests.support.shop import Shop
from tests.support.world import World


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server, and use it")
    options = parser.parse_args()
    os.environ.pop("COUNTERFOIL_DATABASE_URL", None)
    forking.CONTEXT.set_forkserver_preload([*forking.PRELOADED, "benchmarks.warmed"])
    with ExitStack() as stack:
        if options.postgres:
            server = stack.enter_context(postgres.running(postgres.find_binaries()))
            server.execute("CREATE DATABASE spare")
            os.environ.update(COUNTERFOIL_DATABASE_URL=server.url(), SPARE_DATABASE_URL=server.url("spare"))
        world = World(Path(stack.enter_context(tempfile.TemporaryDirectory())), None)
        stack.callback(lambda: world.close())
        tally = kill_at_random(Shop(world), options.kills, options.seed)
    for name, count in tally.items():
        print(f"{name:<40}{count:>6}")
    sys.exit(any(tally[name] for name in FAILURES))


if __name__ == "__main__":
    main()
