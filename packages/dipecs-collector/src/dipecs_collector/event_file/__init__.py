"""Follows a JSONL file of events."""

from dipecs_collector.event_file.source import EventFileSource

__all__ = ["EventFileSource"]
