"""Records of made-up situations, decided by the real backends and the real policy."""

import contextlib
import random
from collections.abc import Iterator, Sequence

from dipecs_agent.router import RULE_ROUTE, DecisionRouter
from dipecs_core import Pipeline, recording_decision
from dipecs_core.stores import Database, RecordStore
from dipecs_core.windows import build_context
from dipecs_daemon.config.schema import Config
from dipecs_daemon.pipeline.routes import local_routes
from dipecs_spec.decisions.actions import ActionResult, Outcome
from dipecs_spec.decisions.intents import ActionType, SuggestedAction
from dipecs_spec.decisions.records import DecisionRecord, Trigger
from dipecs_spec.decisions.situation import Prediction, Situation
from dipecs_spec.decisions.warming import Allowance, LaunchCost
from dipecs_spec.evidence import Kept, Loaded
from dipecs_spec.host.memory import AppMemory, Resources
from dipecs_spec.ids import random_id
from dipecs_spec.sanitized import AppExited, AppTransition, EventType, SanitizedEvent
from dipecs_spec.vocabulary import SourceTier, Transition

APPS = (
    *("org.mozilla.firefox", "org.kde.konsole", "code", "thunderbird", "org.kde.dolphin"),
    *("libreoffice-writer", "org.kde.okular", "gimp", "org.telegram.desktop", "vlc"),
    *("org.inkscape.Inkscape", "org.keepassxc.KeePassXC", "org.kde.kate", "steam", "zoom"),
)
_MIB = 2**20


def decisions(owner: int, time_ms: int, apps: Sequence[str] = APPS) -> Iterator[DecisionRecord]:
    """Endless, and the same each time. Half are app switches; each has eight candidates."""
    with contextlib.closing(Database(None)) as database:
        yield from _decisions(RecordStore(database, keep=1), owner, time_ms, apps)


def _decisions(
    store: RecordStore, owner: int, time_ms: int, apps: Sequence[str]
) -> Iterator[DecisionRecord]:
    chance, config = random.Random(1), Config()
    pipeline = Pipeline(
        DecisionRouter((RULE_ROUTE, *local_routes(config))),
        config.policy,
        in_catalog=lambda _: True,
    )
    while True:
        focused, *others = chance.sample(apps, 9)
        kind: EventType = AppExited(package_name=others[-1])
        if chance.random() < 0.5:
            kind = AppTransition(package_name=focused, transition=Transition.FOREGROUND)
        event = SanitizedEvent(
            event_id=random_id(),
            timestamp_ms=time_ms,
            event_type=kind,
            source_tier=SourceTier.PUBLIC_API,
            app_package=focused if isinstance(kind, AppTransition) else others[-1],
        )
        context = build_context(random_id(), time_ms, time_ms, [event])
        situation = _situation(chance, focused, others)
        with recording_decision(store, owner, Trigger.WINDOW, context) as builder:
            builder.saw(situation)
            decision = pipeline.decide(context, situation)
            builder.decided(decision)
            for authorized in decision.authorized:
                builder.did(_result(chance, authorized.action))
        yield builder.record


def _situation(chance: random.Random, focused: str, others: Sequence[str]) -> Situation:
    running = [focused, *chance.sample(others, 4)]
    return Situation(
        focused=focused,
        focused_is_running=True,
        resources=Resources(16384 * _MIB, 9000 * _MIB, 0, 0, 0.0, chance.random() * 35),
        forecast=tuple(
            Prediction(app, 0.4 * 0.55**place, (f"often follows {focused}", "used recently"))
            for place, app in enumerate(others)
        ),
        launches=tuple(
            LaunchCost(
                app=app,
                profile_bytes=200 * _MIB,
                missing_bytes=180 * _MIB * (cold := chance.random() < 0.2),
                wait_ms=900 * cold,
                is_running=app in running,
            )
            for app in others
        ),
        allowance=Allowance(bytes_left=chance.randrange(2048) * _MIB),
        running=tuple(
            AppMemory(app=app, file_bytes=90 * _MIB, anon_bytes=300 * _MIB, swap_bytes=0)
            for app in running
        ),
    )


def _result(chance: random.Random, action: SuggestedAction) -> ActionResult:
    read = chance.randrange(20, 180) * _MIB
    evidence: Kept | Loaded | None = None
    if action.action_type is ActionType.KEEP_ALIVE:
        evidence = Kept(processes=4, old_score=200, new_score=0, lease_secs=600)
    elif action.action_type is ActionType.PRE_WARM_PROCESS:
        evidence = Loaded(files=140, skipped_files=0, requested_bytes=200 * _MIB, read_bytes=read)
    return ActionResult(
        action_type=action.action_type,
        target=action.target,
        latency_us=read // 200 if isinstance(evidence, Loaded) else 900,
        outcome=Outcome.DONE if evidence else Outcome.NOTHING_TO_DO,
        evidence=evidence,
    )
