"""The category of a file, by its extension."""

from dipecs_spec.vocabulary import ExtensionCategory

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
