"""A dipecsd whose sources fail on demand, for those that nothing outside can take away.

Run as ``python -m tools.faults.breakable FOLDER FLAG...``. A source fails, at once and at each
restart, while FOLDER holds a file of its name.
"""

import errno
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import trio

from dipecs_daemon import dipecsd
from dipecs_daemon.wiring.sources import all_sources
from dipecs_spec.protocols.sources import Feed, Source


@attrs.frozen
class _Breakable:
    name: str
    source: Source
    flag: Path

    async def run(self, feed: Feed) -> None:
        async with trio.open_nursery() as nursery:
            if not self.flag.exists():
                nursery.start_soon(self.source.run, feed)
            while not self.flag.exists():  # noqa: ASYNC110
                await trio.sleep(0.2)
            raise OSError(errno.EIO, "injected")


def main() -> None:
    folder = Path(sys.argv[1])

    def breakable(*arguments: Any, **options: Any) -> list[Source]:
        sources = all_sources(*arguments, **options)
        return [_Breakable(source.name, source, folder / source.name) for source in sources]

    with mock.patch("dipecs_daemon.daemon.all_sources", breakable):
        dipecsd.main(sys.argv[2:], prog_name="dipecsd")


if __name__ == "__main__":
    main()
