"""Puts real daemons through faults and long runs. Needs root. See docs/benchmarks.md.

Each scenario is a module whose ``run(folder, quick)`` yields its findings.
"""

import argparse
import importlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SCENARIOS = ("kills", "state", "forgetting", "clocks", "sources", "storms", "year", "soak", "scale")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--quick", action="store_true", help="a few rounds of each, as a trial")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"there is no scenario {min(unknown)}; there are {', '.join(SCENARIOS)}")
    missed = 0
    for name in options.names or SCENARIOS:
        scenario = importlib.import_module(f"tools.faults.{name}")
        print(f"\n## {name}\n\n| What | Measured | Target |\n|---|---|---|", flush=True)
        # On a disk, not in memory, and open to the plain users that some scenarios run as.
        with TemporaryDirectory(prefix="dipecs-faults-", dir="/var/tmp") as folder:
            Path(folder).chmod(0o711)
            for finding in scenario.run(Path(folder), options.quick):
                print(finding.row(), flush=True)
                missed += not finding.met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
