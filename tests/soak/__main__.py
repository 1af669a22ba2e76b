"""Cross features at random, or inject faults under load, for as long as told. docs/testing.md has the method."""

import argparse
import random
import signal
import sys
import time

from tests import conftest  # noqa: F401  (the same commands and servers as in tests)

options = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
options.add_argument("test", nargs="?", choices=["crossing", "faults"], help="by default each gets half of the time")
options.add_argument("--minutes", type=float, default=10)
options.add_argument("--seed", type=int, help="the first; by default a random one")
options.add_argument("--count", type=int, default=10**9, help="stop after this many setups or faults")
options.add_argument("--without", nargs="+", default=[], metavar="NAME", help="features, actions or faults")
options.add_argument("--only", nargs="+", default=[], metavar="FAULT", help="inject no others")
options.add_argument("--step", type=int, help="the first at which an operation is killed; by default a random one")
options.add_argument("--shrink", type=int, default=60, metavar="TRIES", help="for each setup that fails")
options.add_argument("--server", default="8.4", help="the version that the faults run on")


def main():
    from tests.soak.crossing import cross
    from tests.soak.faults import inject

    given = options.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its services end with it
    seed = random.randrange(10**6) if given.seed is None else given.seed
    seconds, results = given.minutes * (60 if given.test else 30), []
    if given.test != "faults":
        results.append(cross(range(seed, seed + given.count), time.monotonic() + seconds, given.without, given.shrink))
    if given.test != "crossing":
        deadline = time.monotonic() + seconds
        results.append(inject(seed, given.count, deadline, given.server, given.without, given.only, given.step))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
