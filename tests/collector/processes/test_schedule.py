import trio.testing

from dipecs_collector.processes.schedule import ScanSchedule


async def test_work_can_be_added_while_the_alarm_is_overdue(mock_clock, nursery):
    """As when the daemon loses the processor between reading the clock and setting the alarm."""
    schedule, woken = ScanSchedule(), trio.Event()

    async def wait():
        await schedule.wait()
        woken.set()

    schedule.wake_in(60)
    nursery.start_soon(wait)
    await trio.testing.wait_all_tasks_blocked()
    mock_clock.jump(61)
    schedule.wake_in(1)
    await trio.testing.wait_all_tasks_blocked()
    assert woken.is_set()
