"""Describes a config change from its values, never from a language model's account of it."""

from dipecs_daemon.config.restrictions import budget_mb, is_systems_alone
from dipecs_daemon.editing.change import Change, KeyChange
from dipecs_daemon.editing.editor import Editor, Outcome

#: For each list, the sentence for an added item and the one for a removed item.
_ITEMS = {
    "policy.ignored_apps": ("Never act on {}.", "Act on {} again."),
    "memory.protected": ("Never take memory from {}.", "Memory may be taken from {} again."),
    "policy.blocked_actions": ("Never run the action {}.", "Allow the action {} again."),
    "sources.exclude_folders": ("Never look at files in {}.", "Look at files in {} again."),
    "sources.disabled": ("Switch off the source {}.", "Switch on the source {}."),
}


def summary(change: Change) -> list[str]:
    return [sentence for each in change.keys for sentence in _sentences(each)]


def _sentences(change: KeyChange) -> list[str]:
    old, new = change.old, change.new
    if change.key in _ITEMS:
        on_add, on_remove = _ITEMS[change.key]
        added = [on_add.format(item) for item in new if item not in old]
        return added + [on_remove.format(item) for item in old if item not in new]
    if change.key == "policy.warm_on_battery":
        return ["Warm apps on battery too." if new else "Do not warm apps on battery."]
    if change.key == "warming.hourly_budget_mb":
        old, new = budget_mb(old), budget_mb(new)
        return [f"Read at most {new} MiB an hour for predicted warming, in place of {old}."]
    if change.key == "policy.mode":
        return [f"Change the permission mode from {old} to {new}."]
    return [str(change)]


def outcome_lines(editor: Editor, outcome: Outcome) -> list[str]:
    """Say whether the change was saved, and when it takes effect."""
    if not outcome.applied:
        return [f"{outcome.file} already says so."]
    lines = [f"Saved {outcome.file}. To go back: dipecs config rollback {outcome.snapshot}"]
    if outcome.reloaded and editor.is_on_system_daemon:
        unused = [each.key for each in outcome.changes if is_systems_alone(each.key, each.new)]
        if len(unused) < len(outcome.changes):
            lines.append("For your apps, the stricter of it and the system's config now holds.")
        lines += (
            "The system daemon keeps the pressure and system sources on; it honours the others."
            if key == "sources.disabled"
            else f"The system daemon ignores your {key}; only its own config sets that."
            for key in unused
        )
    elif outcome.reloaded:
        lines.append("The daemon has reloaded it.")
        lines += [f"{key} takes effect when dipecsd is restarted." for key in outcome.needs_restart]
    elif editor.status:
        lines.append(f"The running daemon reads {editor.status.config_file}, not this file.")
    else:
        lines.append("No daemon is running; it takes effect when dipecsd is started.")
    return lines
