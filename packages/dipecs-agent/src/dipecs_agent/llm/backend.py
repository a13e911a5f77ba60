"""Decides whether to ask the language model about a window, and turns its answer into intents."""

from collections.abc import Callable
from enum import StrEnum

import attrs
import trio

from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.errors import LlmError
from dipecs_agent.llm.limits import FAILURES_TO_OPEN, Breaker, Budget, DailyRequests
from dipecs_agent.llm.proposals import propose
from dipecs_agent.llm.question import Question
from dipecs_agent.router import as_intent
from dipecs_spec.decisions.intents import DecisionRoute, HeldBack, IntentBatch, Proposal, Routing
from dipecs_spec.decisions.situation import Router, Situation, StructuredContext
from dipecs_spec.ids import IdSource
from dipecs_spec.protocols.catalog import Table
from dipecs_spec.sanitized import AppLaunched, AppTransition, Notification
from dipecs_spec.settings.llm import LlmSettings
from dipecs_spec.vocabulary import SemanticHint

_PRIVATE = frozenset({SemanticHint.VERIFICATION_CODE, SemanticHint.FINANCIAL_CONTEXT})


class NotAsked(StrEnum):
    NOTHING_NEW = "not asked: no app started, took the focus or notified"
    AWAY = "not asked: the user was away"
    SURE = "not asked: the local model was sure"
    NO_CHOICE = "not asked: there was no app to choose"
    PRIVATE = "not asked: the window had a verification or financial hint"
    TOLD_TO_WAIT = "not asked: the provider said to wait"
    BREAKER_OPEN = f"not asked: the circuit breaker is open after {FAILURES_TO_OPEN} failures"
    OVER_BUDGET = "not asked: llm.daily_requests is used up"
    UNCOUNTED = "not asked: the count of requests could not be saved"


def is_unsure(situation: Situation, settings: LlmSettings) -> bool:
    return max((each.probability for each in situation.forecast), default=0) < settings.ask_below


class LlmBackend:
    """Asks a language model about a window: call ``question``, ``admit``, then ``ask``."""

    def __init__(
        self, client: LlmClient, request_counts: Table[DailyRequests], ids: IdSource
    ) -> None:
        self._client = client
        self._settings = client.settings
        self._budget = Budget(client.settings.daily_requests, request_counts)
        self._breaker = Breaker()
        self._ids = ids

    def question(self, context: StructuredContext, situation: Situation) -> Question | NotAsked:
        if not _PRIVATE.isdisjoint(context.summary.all_semantic_hints):
            return NotAsked.PRIVATE
        news = AppLaunched | AppTransition | Notification
        if not any(isinstance(event.event_type, news) for event in context.events):
            return NotAsked.NOTHING_NEW
        if situation.away:
            return NotAsked.AWAY
        if not is_unsure(situation, self._settings):
            return NotAsked.SURE
        shown = self._settings.send_app_ids
        return Question.about(context.summary, situation, show_app_ids=shown) or NotAsked.NO_CHOICE

    def admit(
        self, now_ms: int, own_counts: Table[DailyRequests] | None = None, users: int = 1
    ) -> NotAsked | None:
        """Count one request and return None, or return why none may be sent now.

        With ``own_counts``, it must also fit that user's share of a budget for ``users`` users.
        """
        if not self._breaker.allows(now_ms):
            return NotAsked.BREAKER_OPEN if self._breaker.is_open else NotAsked.TOLD_TO_WAIT
        budgets = [self._budget]
        if own_counts is not None:
            budgets.append(self._budget.share(users, own_counts))
        try:
            if not all(budget.has_room(now_ms) for budget in budgets):
                return NotAsked.OVER_BUDGET
            for budget in budgets:
                budget.count(now_ms)
        except OSError:
            return NotAsked.UNCOUNTED
        return None

    async def ask(
        self,
        question: Question,
        context: StructuredContext,
        situation: Situation,
        now_ms: Callable[[], int],
    ) -> IntentBatch:
        """Send the question. A failure gives an empty batch with the error in its routing."""
        prompt, routing = question.prompt, self.routing(question)
        try:
            answer = await self._client.complete(
                prompt.instructions, prompt.conversation, prompt.schema
            )
        except LlmError as error:
            self._breaker.failed(now_ms(), error.retry_after_secs)
            if not error.was_sent:
                routing = Routing(routing.route, routing.reason)
            return self.empty_batch(context, attrs.evolve(routing, error=str(error)))
        self._breaker.succeeded()
        answers = list(propose(question.picks(answer), situation))
        return attrs.evolve(
            self.empty_batch(context, routing),
            generated_at_ms=now_ms(),
            intents=tuple(
                as_intent(each, self._ids(), routing.route)
                for each in answers
                if isinstance(each, Proposal)
            ),
            held_back=tuple(each for each in answers if isinstance(each, HeldBack)),
        )

    def routing(self, question: Question, reason: str = "the local model was unsure") -> Routing:
        sent = self._client.transcript(question.prompt)
        return Routing(
            DecisionRoute.CLOUD_LLM, reason, sent=sent, placeholders=question.placeholders
        )

    def not_asked(self, context: StructuredContext, why: NotAsked) -> IntentBatch:
        return self.empty_batch(context, Routing(DecisionRoute.CLOUD_LLM, why.value))

    def empty_batch(self, context: StructuredContext, routing: Routing) -> IntentBatch:
        return IntentBatch(
            window_id=context.window_id,
            intents=(),
            generated_at_ms=context.window_end_ms,
            model=f"{self._settings.provider}:{self._settings.model}",
            routes=(routing,),
        )


@attrs.frozen
class ReplayRouter:
    """Appends the language model's intents to those of ``local``, waiting for each answer."""

    local: Router
    backend: LlmBackend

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
        backend, now_ms = self.backend, context.window_end_ms
        question = backend.question(context, situation)
        if isinstance(question, NotAsked):
            return backend.not_asked(context, question)
        if why := backend.admit(now_ms):
            return backend.not_asked(context, why)
        return trio.run(backend.ask, question, context, situation, lambda: now_ms)
