import logging

import trio

from dipecs_core.bus import ActionBus
from dipecs_daemon.lifecycle.logs import _Formatter
from dipecs_daemon.lifecycle.supervisor import HEALTHY_SECS, LAST_RETRY_SECS, Supervisor
from dipecs_spec.protocols.sources import Unavailable
from tests.support import events


class Failing:
    name = "test"

    def __init__(self, error, after_secs=0):
        self.error, self.after_secs, self.starts = error, after_secs, []

    async def run(self, feed):
        self.starts.append(trio.current_time())
        feed.ready()
        feed.emit(events.posted())
        feed.lost(1)
        await trio.sleep(self.after_secs)
        async with trio.open_nursery():
            raise self.error


async def supervised(source, seconds):
    supervisor = Supervisor(source, ActionBus(2))
    with trio.move_on_after(seconds):
        await supervisor.run()
    return supervisor.status()


async def test_a_failing_source_is_restarted_ever_more_slowly(autojump_clock):
    source = Failing(ValueError())
    status = await supervised(source, 3600)
    assert source.starts[:5] == [0, 1, 3, 7, 15]
    assert source.starts[-1] - source.starts[-2] == LAST_RETRY_SECS
    runs = len(source.starts)
    assert (status.active, status.restarts, status.events) == (False, runs - 1, runs)
    assert status.dropped == runs + (runs - 2), "its own losses, and the bus's"


async def test_a_long_run_resets_the_back_off(autojump_clock):
    source = Failing(Unavailable("the bus went away", lasting=False), HEALTHY_SECS)
    await supervised(source, 200)
    assert source.starts == [0, 61, 122, 183]


async def test_a_missing_privilege_is_not_tried_again(autojump_clock):
    source = Failing(Unavailable("no right", "be root"))
    status = await supervised(source, 3600)
    assert (source.starts, status.reason, status.remedy) == ([0], "no right", "be root")


async def test_an_exceptions_text_reaches_neither_status_nor_log(autojump_clock, caplog):
    secret = "zq7" + "secret"
    with caplog.at_level(logging.ERROR):
        status = await supervised(Failing(OSError(2, secret, secret)), 0.5)
    [record] = caplog.records
    record.exc_text = None
    line = _Formatter().format(record)
    assert "FileNotFoundError (errno 2)" in line
    assert secret not in line + status.reason
