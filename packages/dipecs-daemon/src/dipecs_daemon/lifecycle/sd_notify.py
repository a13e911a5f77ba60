"""Tells systemd that the daemon is ready, and that it is still alive. See sd_notify(3)."""

import contextlib
import os
import socket

import trio

#: At boot the queue of systemd's socket can be full, and a lost READY=1 fails the start.
_SEND_SECS = 5


class Systemd:
    """Does nothing where systemd did not start this process."""

    def __init__(self) -> None:
        # Removed from the environment, so that child processes cannot notify systemd.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog_usec = int(os.environ.pop("WATCHDOG_USEC", 0))
        if os.environ.pop("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
            self._watchdog_usec = 0

    def ready(self) -> None:
        self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    async def ping_watchdog(self) -> None:
        """Ping from the event loop, so that systemd notices when the loop hangs."""
        while self._watchdog_usec:
            self._send("WATCHDOG=1")
            await trio.sleep(self._watchdog_usec / 3e6)

    def _send(self, state: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link,
            ):
                link.settimeout(_SEND_SECS)
                link.connect(self._address)
                link.send(state.encode())
