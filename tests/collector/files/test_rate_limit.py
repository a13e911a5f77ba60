"""The parts of the file monitor that need no kernel events."""

import os
import tracemalloc
from pathlib import Path

import pytest

from dipecs_collector.files.mime import opens_with
from dipecs_collector.files.rate_limit import QUIET_SECS, RateLimiter
from dipecs_collector.files.user_dirs import UserDirs
from dipecs_collector.linux import path_filter
from dipecs_collector.linux.path_filter import PathFilter, is_personal
from dipecs_spec.raw import FileSystemAccess
from dipecs_spec.vocabulary import FsAccessType


def access(path="/home/a/x.pdf", app="okular", kind=FsAccessType.OPEN_READ):
    return FileSystemAccess(
        timestamp_ms=0, pid=1, uid=1000, file_path=path, access_type=kind, package_name=app
    )


def test_a_file_is_reported_once_in_a_while_and_at_once_when_it_turns_hot():
    activity = RateLimiter()
    times = (0, 1, 100, 200, 300, 200 + QUIET_SECS)
    told = [(now, event.is_hot_file) for now in times if (event := activity.admit(access(), now))]
    assert told == [(0, False), (200, True), (200 + QUIET_SECS, True)]
    assert not activity.admit(access(app="gimp"), times[-1]).is_hot_file


def test_a_file_that_is_opened_without_pause_never_turns_hot():
    activity = RateLimiter()
    told = filter(None, (activity.admit(access(), now) for now in range(0, 2000, 5)))
    assert [event.is_hot_file for event in told] == [False] * 4


def test_a_flood_is_bounded_and_silences_neither_other_apps_nor_downloads():
    activity = RateLimiter()
    tracemalloc.start()
    told = sum(bool(activity.admit(access(f"/a/{n}.txt", "make"), n / 200)) for n in range(10_000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert told == 9
    assert held < 600_000
    assert activity.admit(access(), 50)
    assert activity.admit(access(app="make", kind=FsAccessType.CREATE), 50)


def test_system_hidden_and_program_folders_are_not_personal():
    personal = ["/home/a", "/var/home/a", "/run/media/a/stick", "/usrs", "/mnt/v1.2"]
    others = ["/usr", "/usr/share/icons", "/var/lib", "/home/a/.cache/x", "/home/a/node_modules/b"]
    assert list(filter(is_personal, personal + others)) == personal


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("XDG_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_DIRS", str(tmp_path / "share"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "etc"))
    (tmp_path / ".config").mkdir()
    return tmp_path


def user_dirs():
    return UserDirs(os.geteuid(), PathFilter(()))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", "{home}/Downloads"),
        ('XDG_DOWNLOAD_DIR="$HOME/下载"', "{home}/下载"),
        ('#XDG_DOWNLOAD_DIR="/a"\nXDG_DOWNLOAD_DIR="/b/\\$c/"', "/b/$c"),
        ('XDG_DOWNLOAD_DIR="$HOME/"', None),
    ],
)
def test_the_download_folder_follows_the_users_setting(home, setting, expected):
    (home / ".config/user-dirs.dirs").write_text(setting)
    assert user_dirs().downloads() == (expected and expected.format(home=home))


def test_a_fifo_or_a_loop_in_place_of_a_setting_is_not_waited_on(home):
    os.mkfifo(home / ".config/user-dirs.dirs")
    (home / "Documents").symlink_to("Documents")
    assert user_dirs().downloads() == f"{home}/Downloads"
    assert user_dirs().documents() is None


def test_a_link_onto_a_network_mount_is_not_followed(home, monkeypatch):
    table = home / "mountinfo"
    table.write_text(f"1 0 8:1 / / rw - ext4 a rw\n2 1 0:50 / {home}/nas rw - nfs4 b rw\n")
    monkeypatch.setattr(path_filter, "MOUNTINFO", table)
    (home / "Downloads").symlink_to("nas/in")
    assert user_dirs().downloads() is None
    assert not PathFilter(()).allows(f"{home}/nas")


def test_an_exclusion_covers_the_folders_other_names_and_no_sibling(home, monkeypatch):
    table = home / "mountinfo"
    table.write_text(f"1 0 8:1 / / rw - ext4 a rw\n2 1 8:1 {home}/real /bound rw - ext4 a rw\n")
    monkeypatch.setattr(path_filter, "MOUNTINFO", table)
    (home / "link").symlink_to(home / "real")
    paths = PathFilter([Path("~/link")])
    assert paths.is_excluded(f"{home}/real/a.pdf")
    assert paths.is_excluded("/bound/a.pdf")
    assert not paths.is_excluded(f"{home}/really/a.pdf")
    assert paths.canonical_name(f"{home}/real/sub") == "/bound/sub"


@pytest.mark.parametrize(
    ("name", "choices", "expected"),
    [
        ("a.PDF", "", "first"),
        ("a.pdf", "[Default Applications]\napplication/pdf=gone.desktop;chosen.desktop", "chosen"),
        ("a.pdf", "[Added Associations]\napplication/pdf=chosen.desktop;", "chosen"),
        ("a.pdf", "[Removed Associations]\napplication/pdf=first.desktop;", "second"),
        (
            "a.pdf",
            "[Default Applications]\napplication/pdf=../applications/chosen.desktop",
            "first",
        ),
        ("a.tar.gz", "", "second"),
        ("a.md", "", "chosen"),
        ("a.gz", "", None),
        ("a.unheard", "", None),
    ],
)
def test_a_files_handler_is_the_users_choice_or_else_an_installed_one(
    home, name, choices, expected
):
    files = {
        ".config/mimeapps.list": choices,
        "share/mime/globs2": "# a comment\n50:application/pdf:*.pdf\n50:application/gzip:*.gz\n"
        "50:application/x-tgz:*.tar.gz\n50:text/markdown:*.md",
        "share/mime/subclasses": "text/markdown text/plain",
        "share/applications/mimeinfo.cache": "[MIME Cache]\napplication/x-tgz=second.desktop;\n"
        "application/pdf=first.desktop;second.desktop;\ntext/plain=chosen.desktop;",
    }
    for app in ("first", "second", "chosen"):
        files[f"share/applications/{app}.desktop"] = "[Desktop Entry]"
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    assert opens_with(name, user_dirs()) == expected
