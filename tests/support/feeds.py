"""Running a source without a daemon."""

import trio


class RecordingFeed:
    def __init__(self):
        self.active = False
        self.note = self.remedy = None
        self.events = []
        self.owners = []
        self.counted = 0
        self.losses = 0

    def ready(self, note=None, remedy=None):
        self.active, self.note, self.remedy = True, note, remedy

    def standby(self, reason):
        self.active, self.note = False, reason

    def emit(self, event, owner=None):
        self.events.append(event)
        self.owners.append(owner)

    def count(self, records):
        self.counted += records

    def lost(self, records):
        self.losses += records


async def until(condition, seconds=30):
    """Wait for a condition to hold, and return its value."""
    with trio.fail_after(seconds):
        while not (value := condition()):  # noqa: ASYNC110
            await trio.sleep(0.02)
    return value
