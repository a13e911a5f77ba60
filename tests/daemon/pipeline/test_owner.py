"""One owner's pipeline on virtual time, over a host whose disk has stalled."""

from unittest.mock import Mock

import trio

from dipecs_core import ActionBus, Envelope, Handles
from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.owner import Outputs, OwnerPipeline
from dipecs_daemon.pipeline.pause import Pause
from dipecs_spec import Prediction
from tests.support import events


async def stall(situation):
    await trio.sleep_forever()


async def test_a_stalled_disk_holds_up_no_decision_and_gets_no_warm_up(autojump_clock, nursery):
    host = Mock(survey=stall, handles=Handles())
    model = Mock(forecast=lambda _: (Prediction("gimp", 0.9),))
    outputs = Outputs(records=Mock(), bus=ActionBus(), dry_run=True)
    pipeline = OwnerPipeline(0, host, model, Pause({}), Config(), Config, outputs)
    with outputs.bus.executed.subscribe() as windows:
        nursery.start_soon(pipeline.run)
        pipeline.accept(Envelope(events.posted("chat", "hello")))
        record = (await windows.receive()).record
    assert [held.target for held in record.decision.held_back] == ["gimp"]
    assert [result.target for result in record.results] == [None]
