"""Wait for POLLPRI, which PSI triggers and the mount table use to signal."""

import os
import select
from collections.abc import Iterable

import trio


async def wait_priority(fds: Iterable[int], timeout_secs: float | None = None) -> dict[int, int]:
    """Return the poll events of each descriptor that signalled, or {} on timeout.

    trio waits only for reading and writing, and these files are always readable. An epoll inside
    trio's would lose signals, because the kernel clears one as soon as anything polls for it.
    So a thread sleeps in poll(2).
    """
    wake = os.eventfd(0)
    poller = select.poll()
    poller.register(wake, select.POLLIN)
    for fd in fds:
        poller.register(fd, select.POLLPRI)
    timeout_ms = None if timeout_secs is None else timeout_secs * 1000

    async def wake_when_cancelled() -> None:
        try:
            await trio.sleep_forever()
        finally:
            os.eventfd_write(wake, 1)

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wake_when_cancelled)
            events = await trio.to_thread.run_sync(
                poller.poll, timeout_ms, limiter=trio.CapacityLimiter(1)
            )
            nursery.cancel_scope.cancel()
    finally:
        os.close(wake)
    return {fd: event for fd, event in events if fd != wake}
