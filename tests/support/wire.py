"""Lines on the control socket, written and read without the client."""

import json
import socket
import uuid

from dipecs_daemon.control.address import short_address


def envelope(op="status", **args):
    return {"version": 1, "id": str(uuid.uuid4()), "op": op, "args": args}


class Wire:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        with short_address(path) as address:
            self.socket.connect(address)
        self.socket.settimeout(60)
        self._replies = self.socket.makefile("rb")

    def send(self, line):
        self.socket.sendall(
            (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n"
        )

    def reply(self):
        return json.loads(self._replies.readline())

    def ask(self, line):
        self.send(line)
        return self.reply()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self.socket.close()
