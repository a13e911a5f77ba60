import pytest
import trio

from dipecs_core.bus import ActionBus, Advice, Broadcast, Envelope
from tests.support import events


def fill(bus, *raw_events):
    for event in raw_events:
        bus.push_raw_event(Envelope(event, "test"))


def taken(bus):
    return [envelope.event for envelope in bus.take_raw_events()]


async def test_events_are_received_in_order():
    bus = ActionBus()
    fill(bus, events.screen(), events.posted())
    received = await bus.receive_raw_events()
    assert [envelope.event for envelope in received] == [events.screen(), events.posted()]


async def test_a_receiver_waits_for_the_next_event(autojump_clock):
    bus = ActionBus()
    fill(bus, events.screen())
    await bus.receive_raw_events()
    with pytest.raises(trio.TooSlowError), trio.fail_after(3600):
        await bus.receive_raw_events()


async def test_intents_are_received_with_their_owner():
    bus = ActionBus()
    bus.push_intent(events.batch(), 1000)
    assert await bus.receive_intent() == Advice(events.batch(), 1000)


def test_sending_fails_once_the_receiver_is_closed():
    bus = ActionBus()
    bus.close()
    with pytest.raises(trio.BrokenResourceError):
        fill(bus, events.screen())
    with pytest.raises(trio.BrokenResourceError):
        bus.push_intent(events.batch())


def test_under_overload_a_state_replaces_its_forerunner():
    bus = ActionBus(2)
    fill(bus, events.changed(rss_kb=1), events.battery(50), events.changed(rss_kb=2))
    fill(bus, events.battery(10))
    assert taken(bus) == [events.changed(rss_kb=2), events.battery(10)]
    assert (bus.merged["test"], bus.dropped["test"]) == (2, 0)


def test_under_overload_low_value_events_make_room():
    bus = ActionBus(2)
    fill(bus, events.changed(), events.accessed("/b"), events.accessed("/c"), events.posted())
    fill(bus, events.changed())
    assert taken(bus) == [events.accessed("/b"), events.posted()]
    assert bus.dropped["test"] == 3


def test_both_queues_are_bounded():
    bus = ActionBus(8)
    fill(bus, *[events.posted()] * 100)
    for _ in range(10):
        bus.push_intent(events.batch())
    assert len(taken(bus)) == 8
    assert bus.dropped == {"test": 92, "t": 2}


async def test_each_subscriber_gets_what_fits_its_queue_and_then_the_end():
    broadcast = Broadcast(2)
    broadcast.publish("before anyone listened")
    with broadcast.subscribe() as slow, broadcast.subscribe() as quick:
        heard = []
        for number in range(3):
            broadcast.publish(number)
            heard.append(await quick.receive())
        broadcast.close()
        assert (heard, [number async for number in slow]) == ([0, 1, 2], [0, 1])
