import json
import os

import pytest
import trio

from dipecs_collector.event_file.source import EventFileSource
from dipecs_collector.linux.inotify import Inotify
from dipecs_core.bus import ActionBus, Envelope
from dipecs_spec.protocols.sources import Unavailable
from tests.support.feeds import RecordingFeed, until


def rows(*times):
    events = ({"ScreenState": {"timestamp_ms": time, "state": "Interactive"}} for time in times)
    return "".join(json.dumps({"rawEvent": event}) + "\n" for event in events)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def follow(nursery, path):
    feed = RecordingFeed()
    nursery.start_soon(EventFileSource(path).run, feed)
    await until(lambda: feed.active)
    return feed


async def expect(feed, *times):
    await until(lambda: len(feed.events) >= len(times))
    assert [event.timestamp_ms for event in feed.events] == list(times)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


async def test_an_unfinished_line_is_held_back(nursery, path):
    path.write_text(rows(1) + rows(2)[:20])
    feed = await follow(nursery, path)
    await expect(feed, 1)
    append(path, rows(2)[20:])
    await expect(feed, 1, 2)
    assert (feed.losses, feed.owners) == (0, [None, None])


async def test_a_file_saved_without_its_last_newline_says_what_it_waits_for(nursery, path):
    path.write_text(rows(1, 2).rstrip())
    os.utime(path, (0, 0))
    feed = await follow(nursery, path)
    await until(lambda: "newline" in (feed.note or ""))
    append(path, "\n")
    await expect(feed, 1, 2)
    await until(lambda: feed.note is None)


async def test_a_file_is_found_in_folders_that_appear_later(nursery, tmp_path):
    path = tmp_path / "a/b/events.jsonl"
    feed = await follow(nursery, path)
    assert "waiting" in feed.note
    path.parent.mkdir(parents=True)
    path.write_text(rows(1))
    await expect(feed, 1)
    assert feed.note is None


@pytest.mark.parametrize("again", [(3,), (3, 4), (3, 4, 5, 6)])
async def test_a_truncated_file_is_read_from_its_start_whatever_its_new_size(nursery, path, again):
    path.write_text(rows(1, 2))
    feed = await follow(nursery, path)
    await expect(feed, 1, 2)
    path.write_text(rows(*again))
    await expect(feed, 1, 2, *again)


async def test_a_rotated_file_is_finished_before_the_new_one(nursery, path):
    path.write_text(rows(1))
    feed = await follow(nursery, path)
    await expect(feed, 1)
    old = path.rename(path.with_suffix(".1"))
    path.touch()
    append(old, rows(2))
    await expect(feed, 1, 2)
    append(old, rows(3).strip())
    append(path, rows(4))
    await expect(feed, 1, 2, 3, 4)


async def test_a_deleted_file_is_followed_when_it_returns(nursery, path):
    path.write_text(rows(1))
    feed = await follow(nursery, path)
    await expect(feed, 1)
    path.unlink()
    await until(lambda: feed.note)
    path.write_text(rows(2))
    await expect(feed, 1, 2)


async def test_a_link_is_followed_to_a_target_that_appears_later(nursery, path, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    path.symlink_to(tmp_path / "elsewhere/target")
    feed = await follow(nursery, path)
    (tmp_path / "elsewhere/target").write_text(rows(1))
    await expect(feed, 1)


async def test_bad_rows_are_counted_and_named_by_line_and_the_rest_used(nursery, path, caplog):
    path.write_text(rows(1) + "\n" + "x" * (2 << 20) + "\n" + "secret\n" * 500 + rows(2))
    feed = await follow(nursery, path)
    await expect(feed, 1, 2)
    assert feed.losses == 501
    assert "line 3: the line is longer than 1 MiB" in caplog.messages[0]
    assert "line 4: not JSON" in caplog.messages[1]
    assert len(caplog.messages) < 30
    assert "secret" not in caplog.text


async def test_writes_to_other_files_of_the_folder_wake_nothing(nursery, path, monkeypatch):
    changes, wait = [], Inotify.changes

    async def watched(inotify):
        changes.extend(found := await wait(inotify))
        return found

    monkeypatch.setattr(Inotify, "changes", watched)
    path.write_text(rows(1))
    append(neighbour := path.with_name("state.db"), "")
    feed = await follow(nursery, path)
    await expect(feed, 1)
    append(neighbour, "x")
    append(path, rows(2))
    await expect(feed, 1, 2)
    assert [change.name for change in changes] == [""]


async def test_a_backlog_passes_through_the_bus_without_loss(nursery, path):
    path.write_text(rows(*range(10_000)))
    bus, feed, received = ActionBus(4096), RecordingFeed(), []
    feed.emit = lambda event: bus.push_raw_event(Envelope(event))
    nursery.start_soon(EventFileSource(path).run, feed)
    with trio.fail_after(60):
        while len(received) < 10_000 and not bus.merged:
            received += await bus.receive_raw_events()
    assert [each.event.timestamp_ms for each in received] == list(range(10_000))


async def one_run(path, positions, *times):
    feed = RecordingFeed()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(EventFileSource(path, positions).run, feed)
        await expect(feed, *times)
        nursery.cancel_scope.cancel()


async def test_a_restart_goes_on_from_the_last_whole_line(path, caplog):
    positions = {}
    path.write_text(rows(1, 2) + rows(3)[:20])
    await one_run(path, positions, 1, 2)
    append(path, rows(3)[20:] + "bad\n" + rows(4))
    await one_run(path, positions, 3, 4)
    assert "line 4: not JSON" in caplog.text


@pytest.mark.parametrize("change", ["rewritten", "shortened", "replaced"])
async def test_another_file_is_read_from_its_start_after_a_restart(path, change):
    positions = {}
    path.write_text(rows(1, 2))
    await one_run(path, positions, 1, 2)
    times = {"rewritten": (3, 4, 5), "shortened": (1,), "replaced": (1, 2, 3)}[change]
    if change == "replaced":
        path.rename(path.with_suffix(".1"))
    path.write_text(rows(*times))
    await one_run(path, positions, *times)


async def test_a_stop_within_a_backlog_loses_and_repeats_no_row(path):
    path.write_text(rows(*range(2000)))
    positions, feed = {}, RecordingFeed()
    with trio.CancelScope() as stop:
        feed.emit = lambda event: (feed.events.append(event), stop.cancel())
        await EventFileSource(path, positions).run(feed)
    assert 0 < len(feed.events) < 2000
    await one_run(path, positions, *range(len(feed.events), 2000))


async def test_a_fifo_is_refused_and_never_waited_on(path):
    os.mkfifo(path)
    with pytest.raises(Unavailable, match="not a regular file"):
        await EventFileSource(path).run(RecordingFeed())
