"""A closed window of sanitized events."""

import attrs

from dipecs_spec.fields import OPTIONAL, Unsigned
from dipecs_spec.sanitized import SanitizedEvent, SystemStatus
from dipecs_spec.vocabulary import ExtensionCategory, SemanticHint, SourceTier


@attrs.frozen(kw_only=True)
class ContextSummary:
    """What a window held. Each list has no repeats, and is in order of first appearance."""

    foreground_apps: tuple[str, ...]
    notified_apps: tuple[str, ...]
    all_semantic_hints: tuple[SemanticHint, ...]
    file_activity: tuple[tuple[ExtensionCategory, int], ...]
    latest_system_status: SystemStatus | None = None
    source_tier: SourceTier


@attrs.frozen(kw_only=True)
class StructuredContext:
    window_id: str
    window_start_ms: int
    window_end_ms: int
    duration_secs: Unsigned
    events: tuple[SanitizedEvent, ...]
    summary: ContextSummary
    dropped_events: Unsigned = attrs.field(default=0, metadata=OPTIONAL)
