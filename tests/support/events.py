"""Short ways to write events, windows and batches."""

from dipecs_core.privacy.air_gap import PrivacyAirGap
from dipecs_core.windows import build_context
from dipecs_spec import raw
from dipecs_spec.decisions.intents import DecisionRoute, Idle, Intent, IntentBatch, RiskLevel
from dipecs_spec.host.memory import Resources
from dipecs_spec.ids import random_id
from dipecs_spec.vocabulary import (
    FsAccessType,
    LocationType,
    NetworkType,
    ProcState,
    RingerMode,
    ScreenMode,
    Transition,
)

GIB = 2**30


def posted(app="chat", text="hello", title="", **fields):
    fields = {"is_ongoing": False, "has_picture": False} | fields
    return raw.NotificationPosted(
        timestamp_ms=1000, package_name=app, raw_title=title, raw_text=text, **fields
    )


def switched(app="chat", transition=Transition.FOREGROUND, **fields):
    return raw.AppTransition(timestamp_ms=1000, package_name=app, transition=transition, **fields)


def launched(app="chat"):
    return raw.AppLaunched(timestamp_ms=1000, package_name=app, pid=7)


def accessed(path="/home/u/report.pdf", access_type=FsAccessType.OPEN_READ, **fields):
    return raw.FileSystemAccess(
        timestamp_ms=1000, pid=7, uid=1000, file_path=path, access_type=access_type, **fields
    )


def called(method="bindService", service="activity", **fields):
    return raw.BinderTransaction(
        timestamp_ms=1000,
        source_pid=7,
        source_uid=1000,
        target_service=service,
        target_method=method,
        is_oneway=False,
        payload_size=8,
        **fields,
    )


def changed(app="chat", state=ProcState.RUNNING, pid=7, rss_kb=2047):
    return raw.ProcStateChange(
        timestamp_ms=1000,
        pid=pid,
        uid=1000,
        package_name=app,
        vm_rss_kb=rss_kb,
        vm_swap_kb=0,
        threads=1,
        oom_score=0,
        io_read_mb=0,
        io_write_mb=0,
        state=state,
    )


def screen(state=ScreenMode.INTERACTIVE):
    return raw.ScreenState(timestamp_ms=1000, state=state)


def battery(percent, is_charging=False):
    return raw.SystemState(
        timestamp_ms=1000,
        battery_pct=percent,
        is_charging=is_charging,
        network=NetworkType.WIFI,
        ringer_mode=RingerMode.UNKNOWN,
        location_type=LocationType.UNKNOWN,
        headphone_connected=None,
        bluetooth_connected=None,
    )


def resources(available_gib=4, **stalls):
    return Resources(8 * GIB, int(available_gib * GIB), 0, 0, **stalls)


def clean(event, tier=None):
    return PrivacyAirGap().sanitize(event, tier)


def window(*events, end_ms=2000):
    air_gap = PrivacyAirGap()
    return build_context(random_id(), 1000, end_ms, [air_gap.sanitize(each) for each in events])


def intent(*actions, confidence=0.9, risk=RiskLevel.LOW, route=DecisionRoute.LOCAL_EVALUATOR):
    return Intent(
        intent_id=random_id(),
        intent_type=Idle(),
        confidence=confidence,
        risk_level=risk,
        suggested_actions=actions,
        rationale_tags=(),
        route=route,
    )


def batch(*intents, **fields):
    return IntentBatch(window_id="w", intents=intents, generated_at_ms=2000, model="t", **fields)
