"""The closed sets of values that events use. Each value is its JSON spelling."""

from enum import StrEnum

import attrs

from dipecs_spec.fields import Unsigned32


class SourceTier(StrEnum):
    PUBLIC_API = "PublicApi"
    DAEMON = "Daemon"
    PRIVILEGED_DAEMON = "PrivilegedDaemon"
    SYSTEM_IMAGE = "SystemImage"


class Transition(StrEnum):
    FOREGROUND = "Foreground"
    BACKGROUND = "Background"


class ProcState(StrEnum):
    RUNNING = "Running"
    SLEEPING = "Sleeping"
    ZOMBIE = "Zombie"
    UNKNOWN = "Unknown"


class FsAccessType(StrEnum):
    OPEN_READ = "OpenRead"
    OPEN_WRITE = "OpenWrite"
    CREATE = "Create"
    DELETE = "Delete"


class FsActivityType(StrEnum):
    READ = "Read"
    WRITE = "Write"
    CREATE = "Create"
    DELETE = "Delete"


class NotificationAction(StrEnum):
    TAPPED = "Tapped"
    DISMISSED = "Dismissed"
    CANCELLED = "Cancelled"
    SEEN = "Seen"


class ScreenMode(StrEnum):
    INTERACTIVE = "Interactive"
    NON_INTERACTIVE = "NonInteractive"
    KEYGUARD_SHOWN = "KeyguardShown"
    KEYGUARD_HIDDEN = "KeyguardHidden"


class NetworkType(StrEnum):
    WIFI = "Wifi"
    CELLULAR = "Cellular"
    ETHERNET = "Ethernet"
    OFFLINE = "Offline"
    UNKNOWN = "Unknown"


class RingerMode(StrEnum):
    NORMAL = "Normal"
    VIBRATE = "Vibrate"
    SILENT = "Silent"
    UNKNOWN = "Unknown"


class LocationType(StrEnum):
    HOME = "Home"
    WORK = "Work"
    COMMUTE = "Commute"
    UNKNOWN = "Unknown"


class InteractionType(StrEnum):
    NOTIFY_POST = "NotifyPost"
    ACTIVITY_LAUNCH = "ActivityLaunch"
    SHARE_INTENT = "ShareIntent"
    SERVICE_BIND = "ServiceBind"


class ScriptHint(StrEnum):
    LATIN = "Latin"
    HANZI = "Hanzi"
    CYRILLIC = "Cyrillic"
    ARABIC = "Arabic"
    MIXED = "Mixed"
    UNKNOWN = "Unknown"


class SemanticHint(StrEnum):
    FILE_MENTION = "FileMention"
    IMAGE_MENTION = "ImageMention"
    AUDIO_MESSAGE = "AudioMessage"
    LINK_ATTACHMENT = "LinkAttachment"
    USER_MENTIONED = "UserMentioned"
    CALENDAR_INVITATION = "CalendarInvitation"
    FINANCIAL_CONTEXT = "FinancialContext"
    VERIFICATION_CODE = "VerificationCode"


class ExtensionCategory(StrEnum):
    DOCUMENT = "Document"
    IMAGE = "Image"
    VIDEO = "Video"
    AUDIO = "Audio"
    ARCHIVE = "Archive"
    CODE = "Code"
    OTHER = "Other"
    UNKNOWN = "Unknown"


@attrs.frozen
class TextHint:
    """All that is kept of a piece of text, apart from its semantic hints."""

    length_chars: Unsigned32
    script: ScriptHint
    is_emoji_only: bool


EXTENSIONS = {
    ExtensionCategory.DOCUMENT: "pdf csv doc docx md odp ods odt ppt pptx txt xls xlsx",
    ExtensionCategory.IMAGE: "png bmp gif heic heif jpeg jpg svg tiff webp",
    ExtensionCategory.VIDEO: "mp4 3gp avi flv mkv mov webm wmv",
    ExtensionCategory.AUDIO: "mp3 aac flac m4a ogg opus wav wma",
    ExtensionCategory.ARCHIVE: "zip 7z aab apk bz2 gz rar tar xz",
    ExtensionCategory.CODE: "c cpp dll dylib go h java js kt py rs so swift ts",
}
_CATEGORIES = {name: category for category, names in EXTENSIONS.items() for name in names.split()}


def extension_category(path: str) -> ExtensionCategory:
    """``Other`` for an unlisted extension; ``Unknown`` for none, as in ``.bashrc``."""
    stem, _, extension = path.rstrip("/").rpartition("/")[2].rpartition(".")
    if not stem or not extension:
        return ExtensionCategory.UNKNOWN
    return _CATEGORIES.get(extension.lower(), ExtensionCategory.OTHER)
