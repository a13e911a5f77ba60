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
