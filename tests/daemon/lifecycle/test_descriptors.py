"""A live daemon with no descriptor left."""

import resource

from dipecs_daemon.control.client import Client
from dipecs_daemon.control.messages import GetStatus, Why
from tests.support.daemon import foreground, wait_for


def test_it_answers_warns_once_and_then_takes_the_waiting_client(daemon):
    pid = daemon.start().process.pid
    with Client(daemon.socket, timeout_secs=60) as client:
        decided = len(client.call(Why()).decisions)
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with Client(daemon.socket, timeout_secs=60) as waiting:
            daemon.send(foreground("a"))
            wait_for(lambda: len(client.call(Why()).decisions) > decided)
            assert client.call(GetStatus()).focused == "a"
            assert daemon.log.read_text().count("no client can be accepted") == 1
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            assert waiting.call(GetStatus()).pid == pid
