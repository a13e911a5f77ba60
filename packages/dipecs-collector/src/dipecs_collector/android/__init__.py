"""Android as a source: a phone through adb, and the recordings that it leaves."""

from dipecs_collector.android import dumpsys
from dipecs_collector.android.adb import INSTALL_ADB, Adb
from dipecs_collector.android.collector_app import CollectorRows, Echoes, collector_file_size
from dipecs_collector.android.facts import Resumed
from dipecs_collector.android.logcat import read_fact, split_line
from dipecs_collector.android.multiline import Unwrapper
from dipecs_collector.android.packages import PhoneApps
from dipecs_collector.android.saved_log import Recording, is_android_recording
from dipecs_collector.android.source import AdbSource, logcat_words

__all__ = [
    "INSTALL_ADB",
    "Adb",
    "AdbSource",
    "CollectorRows",
    "Echoes",
    "PhoneApps",
    "Recording",
    "Resumed",
    "Unwrapper",
    "collector_file_size",
    "dumpsys",
    "is_android_recording",
    "logcat_words",
    "read_fact",
    "split_line",
]
