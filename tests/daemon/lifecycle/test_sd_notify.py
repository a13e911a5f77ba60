"""What the daemon tells the socket that systemd names."""

import os
import socket
import uuid

import pytest
import trio

from dipecs_daemon.lifecycle.sd_notify import Systemd
from tests.support.daemon import scoped_daemon


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(60)
        yield manager


def test_a_daemon_says_that_it_is_ready_alive_and_stopping(manager, tmp_path):
    manager.bind(f"\0{(name := uuid.uuid4())}")
    with scoped_daemon(tmp_path) as daemon:
        daemon.start(env={"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "3000000"})
        heard = iter(lambda: manager.recv(100), None)
        assert b"READY=1" in heard
        assert next(heard) == b"WATCHDOG=1"
        daemon.process.terminate()
        assert b"STOPPING=1" in heard
        assert daemon.process.wait(60) == 0


@pytest.mark.parametrize(("pid", "beats"), [(os.getpid(), 4), (1, 0)], ids=["ours", "another's"])
async def test_only_our_own_watchdog_is_fed_and_no_child_inherits_it(
    manager, tmp_path, monkeypatch, autojump_clock, pid, beats
):
    manager.bind(address := str(tmp_path / "n"))
    given = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "120000000", "WATCHDOG_PID": str(pid)}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    systemd = Systemd()
    assert not given.keys() & os.environ.keys()
    with trio.move_on_after(121):
        await systemd.ping_watchdog()
    systemd.stopping()
    assert list(iter(lambda: manager.recv(100), b"STOPPING=1")) == [b"WATCHDOG=1"] * beats
