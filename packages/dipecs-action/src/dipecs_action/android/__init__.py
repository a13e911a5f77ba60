"""Actions on a phone: through its adb shell, or through the original's collector app."""

from dipecs_action.android.bridge import Bridge, is_collector_target
from dipecs_action.android.buckets import ForcedBuckets
from dipecs_action.android.commands import ActivityManager, Unsupported, on_package
from dipecs_action.android.release import PhoneReleaser, release_obstacle
from dipecs_action.android.warm import PhoneWarmer, app_files

__all__ = [
    "ActivityManager",
    "Bridge",
    "ForcedBuckets",
    "PhoneReleaser",
    "PhoneWarmer",
    "Unsupported",
    "app_files",
    "is_collector_target",
    "on_package",
    "release_obstacle",
]
