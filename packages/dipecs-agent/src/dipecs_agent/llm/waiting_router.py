"""The router of a replay, which waits for the model while the recording's clock stands still."""

import attrs
import trio

from dipecs_agent.llm.consultant import Consultant, NotAsked
from dipecs_spec.decisions.context import StructuredContext
from dipecs_spec.decisions.intents import IntentBatch
from dipecs_spec.decisions.situation import Router, Situation


@attrs.frozen
class WaitingRouter:
    """The model's intents follow those of ``local``, which stand whatever the model does."""

    local: Router
    consultant: Consultant

    def decide(self, context: StructuredContext, situation: Situation) -> IntentBatch:
        batch = self.local.decide(context, situation)
        advice = self._advice(context, situation)
        return attrs.evolve(
            batch,
            intents=batch.intents + advice.intents,
            model=f"{batch.model}+{advice.model}",
            routes=batch.routes + advice.routes,
            held_back=batch.held_back + advice.held_back,
        )

    def _advice(self, context: StructuredContext, situation: Situation) -> IntentBatch:
        consultant, now_ms = self.consultant, context.window_end_ms
        question = consultant.question(context, situation)
        if isinstance(question, NotAsked):
            return consultant.not_asked(context, question)
        if why := consultant.admit(now_ms):
            return consultant.not_asked(context, why)
        return trio.run(consultant.ask, question, context, situation, lambda: now_ms)
