from unittest.mock import Mock

import trio

from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.decider import Decider, empty_context
from dipecs_spec.decisions.records import Trigger
from dipecs_spec.decisions.situation import Prediction, Situation


class StalledHost:
    async def survey(self, situation):
        await trio.sleep_forever()

    def knows(self, target):
        return True


async def test_a_stalled_disk_holds_up_no_decision_and_gets_no_warm_up(autojump_clock):
    decider = Decider(0, StalledHost(), Mock(), {}, Config(), dry_run=True)
    told = Situation(forecast=(Prediction("gimp", 0.9),))
    record = await decider.decide(Trigger.WINDOW, empty_context(), lambda: told, lambda: None)
    assert [held.target for held in record.decision.held_back] == ["gimp"]
    assert [result.target for result in record.results] == [None]
