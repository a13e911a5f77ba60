"""Whether a 250 MB profile that the system service warmed stays in memory, under real systemd.

Runs in the QEMU guest. The control is the same unit with a cap that fits the daemon alone.
"""

import os
import sys
import time
from pathlib import Path
from unittest import mock

from dipecs_daemon.control.messages import Warm
from dipecs_daemon.service import installation, trust
from tools import guest
from tools.guest_desktop import User, output

PROFILE_BYTES = 250 * 10**6
WAIT_SECS = 60
_UNIT = Path("/sys/fs/cgroup/system.slice/dipecs.service")


def _resident_pct(file: Path) -> float:
    resident = output("fincore", "--bytes", "--noheadings", "--output=RES", file)
    return min(100, 100 * int(resident) / PROFILE_BYTES)


def _warm(user: User, file: Path) -> tuple[float, float]:
    """The resident share at once, and after the wait."""
    output("dd", f"if={file}", "iflag=nocache", "count=0", "status=none")
    if _resident_pct(file):
        raise RuntimeError("the profile could not be evicted")
    user.call(Warm(app="reader"))
    at_once = _resident_pct(file)
    time.sleep(WAIT_SECS)
    return at_once, _resident_pct(file)


def measure() -> None:
    user = User("ben")
    with mock.patch.object(trust, "require_only_root_writes"):  # it takes minutes over 9p
        installation.install(user=False)
    file = user.teach("reader", PROFILE_BYTES)
    at_once, later = _warm(user, file)
    peak_mib = int((_UNIT / "memory.peak").read_text()) / 2**20
    exposure = output("systemd-analyze", "security", "dipecs").splitlines()[-1].split(": ")[1]
    output("systemctl", "set-property", "--runtime", "dipecs", "MemoryMax=128M")
    capped = _warm(user, file)
    print(f"| Unit | Resident at once | After {WAIT_SECS} s | Target |\n|---|---|---|---|")
    verdict = "met" if later == 100 else "missed"
    print(f"| As installed | {at_once:.1f}% | {later:.1f}% | 100%: {verdict} |")
    print(f"| With `MemoryMax=128M` | {capped[0]:.1f}% | {capped[1]:.1f}% | |")
    print(f"\nmemory.peak as installed: {peak_mib:.0f} MiB. Exposure: {exposure}.")
    print(f"Linux {os.uname().release}, {output('systemctl', '--version').splitlines()[0]}.")


if __name__ == "__main__":
    if "DIPECS_GUEST" in os.environ:
        measure()
    else:
        # Both warm-ups must fit in a user's quota, which is a quarter of the memory.
        command = [sys.executable, "-m", "tools.benchmarks.service"]
        sys.exit(guest.run(command, memory_mb=3072, systemd=True))
