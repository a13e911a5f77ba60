"""Reduces notification text to hints: its script, its length and its topics."""

from dipecs_core.hints.script import text_hint
from dipecs_core.hints.semantic import SCAN_LIMIT, semantic_hints

__all__ = ["SCAN_LIMIT", "semantic_hints", "text_hint"]
