"""``dipecs replay`` on made-up bug reports of growing size, and on a zip that is too large."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

#: The size of a report in MB, and the entries in its event log. One in ten is a switch of app.
REPORTS = ((5, 5_000), (500, 5_000), (500, 100_000))
MAX_GROWTH_MIB = 16
MAX_REFUSAL_SECS = 1.0
_NOISE = b"03-04 10:00:00.000  1000  1028  1044 D SomeService: state changed, nothing of use\n"


def report(megabytes: int, entries: int) -> Iterator[bytes]:
    yield b"== dumpstate: 2024-03-20 09:00:00\n------ EVENT LOG (logcat -b events) ------\n"
    for number in range(entries):
        time = datetime(2024, 3, 4) + timedelta(seconds=number)
        resume = f"wm_resume_activity: [0,1,2,org.demo.app{number % 7}/.Main]"
        entry = "am_pss  : [1878,10082,org.demo,61531136,54308864]" if number % 10 else resume
        yield f"{time:%m-%d %H:%M:%S}.000  1000  1028 I {entry}\n".encode()
    block = _NOISE * (10**6 // len(_NOISE))
    for number in range(megabytes):
        yield f"DUMP OF SERVICE other{number}:\n".encode() + block


def zipped(path: Path, parts: Iterator[bytes]) -> Path:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("bugreport.txt", "w") as member,
    ):
        member.writelines(parts)
    return path


def replay(path: Path) -> tuple[int | None, float, float]:
    """The events found (None if the file was refused), CPU seconds and peak MiB."""
    command = [sys.executable, "-m", "dipecs_daemon.cli", "replay", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        events = None
        for line in process.stdout:
            if line.startswith(b'{"summary"'):
                events = json.loads(line)["summary"]["events"]
        usage = os.wait4(process.pid, 0)[2]
    return events, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    print(
        "| Report | Log entries | Events | CPU s | Peak MiB | Target |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        text, archive = Path(folder, "report.txt"), Path(folder, "report.zip")
        least = None
        for megabytes, entries in REPORTS:
            with text.open("wb") as file:
                file.writelines(report(megabytes, entries))
            for path in (text, zipped(archive, report(megabytes, entries))):
                events, secs, peak = replay(path)
                least = least or peak
                met = events == entries // 10 and peak - least <= MAX_GROWTH_MIB
                print(
                    f"| {megabytes} MB, {path.suffix[1:]} | {entries:,} | {events} | {secs:.1f}"
                    f" | {peak:.0f} | {'met' if met else 'missed'} |"
                )
        events, secs, peak = replay(zipped(archive, report(1100, 0)))
        verdict = "met" if events is None and secs <= MAX_REFUSAL_SECS else "missed"
        found = "refused" if events is None else events
        print(f"| 1100 MB, zip | 0 | {found} | {secs:.1f} | {peak:.0f} | {verdict} |")


if __name__ == "__main__":
    main()
