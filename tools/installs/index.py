"""A package index on loopback. It is the only one that the installers know, and it takes notes."""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import attrs
from packaging.utils import parse_wheel_filename


@attrs.frozen
class Index:
    url: str
    folder: Path
    asked: list[str]

    def add(self, wheels: Path) -> None:
        """Move wheels in. A folder's listing is a valid project page of the simple API."""
        for wheel in wheels.glob("*.whl"):
            project = self.folder / parse_wheel_filename(wheel.name)[0]
            project.mkdir(exist_ok=True)
            wheel.replace(project / wheel.name)


@contextlib.contextmanager
def serve_index(folder: Path) -> Iterator[Index]:
    asked: list[str] = []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self) -> Any:
            asked.append(self.path.split("/")[1])
            return super().send_head()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield Index(f"http://127.0.0.1:{server.server_port}/", folder, asked)
        finally:
            server.shutdown()
