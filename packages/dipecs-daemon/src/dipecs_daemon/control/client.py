"""A typed client of the control socket."""

import contextlib
import socket
import uuid
from pathlib import Path
from typing import Any, Self, TypeVar

from dipecs_daemon.control.address import short_address
from dipecs_daemon.control.messages import Request
from dipecs_daemon.control.protocol import ControlError, ErrorCode, request_line
from dipecs_spec import DecisionRecord, parse_json, structure

R = TypeVar("R")


class Client:
    """One connection. Raises ``OSError`` if no daemon answers, ``ControlError`` if it refuses."""

    def __init__(self, socket_path: Path | str, *, timeout_secs: float = 610) -> None:
        with contextlib.ExitStack() as stack:
            self._socket = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._socket.settimeout(timeout_secs)
            with short_address(Path(socket_path)) as address:
                self._socket.connect(address)
            self._replies = stack.enter_context(self._socket.makefile("rb"))
            self._open = stack.pop_all()

    def call(self, request: Request[R]) -> R:
        identifier = str(uuid.uuid4())
        # A daemon that rejects a connection sends the reason first, so read on.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._socket.sendall(request_line(identifier, request))
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("the daemon closed the connection")
        try:
            answer: R = _read_reply(parse_json(line), identifier, request.reply)
        except (ValueError, LookupError, TypeError):
            raise ConnectionError(
                "its reply cannot be read; restart dipecsd if DiPECS was upgraded"
            ) from None
        return answer

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read_reply(reply: Any, identifier: str, kind: type) -> Any:
    if not reply["ok"]:
        error = reply["error"]
        record = structure(error.get("record"), DecisionRecord | None)
        raise ControlError(ErrorCode(error["code"]), error["message"], record)
    if reply["id"] != identifier:
        raise ConnectionError("the daemon answered another request")
    return structure(reply["data"], kind)


def daemon_answers(socket_path: Path) -> bool:
    try:
        Client(socket_path, timeout_secs=1).close()
    except OSError:
        return False
    return True
