"""An exclusion hides a path by any name, from the store, from profiles and from handles."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch.dependencies import dependencies
from dipecs_core.catalog.catalog import Catalog
from dipecs_spec.profiles import FileRanges, LaunchObservation
from tests.support import events
from tests.support.needs import need_programs, need_root

LIBC = "/usr/lib/libc.so.6"


def catalog_of(stored, installed=None):
    return Catalog(
        os.geteuid(), stored, SimpleNamespace(running=lambda _: {}), lambda *_: installed
    )


def typed(executable, *paths, app="app"):
    files = tuple(
        FileRanges(path=str(path), size=1, mtime_ns=0, ranges=((0, 1),))
        for path in (executable, *paths)
    )
    return LaunchObservation(
        app=app, uid=0, started_ms=0, executable=str(executable), files=files, read_bytes=0
    )


def paths(profile):
    return {file.path for file in profile.files}


@pytest.mark.parametrize("name", ["Taxes, 2024", "Taxes, 2024/", "link", "other/../link"])
def test_a_later_exclusion_deletes_what_is_held_and_filters_what_comes(tmp_path, name):
    (taxes := tmp_path / "Taxes, 2024").mkdir()
    (tmp_path / "link").symlink_to(taxes)
    neighbour = f"{taxes}-public/a"
    catalog = catalog_of(stored := {})
    launches = typed(taxes / "calc", taxes / "a", neighbour), typed(taxes / "only", app="only")
    for launch in launches:
        catalog.learn(launch)
    handle = catalog.handles.register(events.accessed(f"{taxes}/a.pdf"))

    assert catalog.exclude([f"{tmp_path}/{name}"])
    assert not catalog.exclude([f"{tmp_path}/{name}", "/nothing/here"])
    for launch in launches:
        assert list(stored) == ["app"]
        assert (stored["app"].executable, paths(stored["app"])) == (None, {neighbour})
        catalog.learn(launch)
    assert list(stored) == ["app"] and stored["app"].excluded == ()
    assert catalog.handles.register(events.accessed(f"{tmp_path}/link/b.pdf")) is None

    assert not catalog.exclude([])
    assert catalog.path(handle) is None
    assert f"{taxes}/a" in paths(catalog.learn(launches[0]))
    assert catalog.exclude([str(taxes)])


def test_one_file_can_be_excluded():
    catalog = catalog_of({})
    catalog.exclude(["/data/a"])
    assert paths(catalog.learn(typed(LIBC, "/data/a", "/data/ab"))) == {LIBC, "/data/ab"}


def test_an_exclusion_holds_when_the_store_is_full_and_deletes_at_the_next_call():
    class Full(dict):
        is_full = False

        def __setitem__(self, key, value):
            if self.is_full:
                raise OSError
            super().__setitem__(key, value)

    catalog = catalog_of(stored := Full())
    catalog.learn(typed(LIBC, "/data/a"))
    stored.is_full = True
    with pytest.raises(OSError):
        catalog.exclude(["/data"])
    assert paths(catalog.profile("app")) == {LIBC}
    stored.is_full = False
    assert catalog.exclude(["/data"]) and paths(stored["app"]) == {LIBC}


def test_an_app_that_was_never_learned_has_no_excluded_stand_in(tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "shell").write_text("text")
    (script := tmp_path / "script").write_text(f"#!{private}/shell\n")
    (link := tmp_path / "link").symlink_to(private / "shell")
    hidden, shown = catalog_of({}, str(link)), catalog_of({}, str(script))

    def stand_ins():
        profile = shown.profile("app")
        files = UserFiles(os.geteuid())
        return [f.path for f in dependencies(profile.executable, files, bool, profile.excluded)]

    assert hidden.knows("app") and stand_ins() == [str(script), f"{private}/shell"]
    for catalog in (hidden, shown):
        catalog.exclude([str(private)])
    assert hidden.profile("app") is None and stand_ins() == [str(script)]


BIND_MOUNTS = """
import os, subprocess
from tests.core.catalog.test_exclusions import *

os.chdir(top := sys.argv[1])
catalog = catalog_of({})
catalog.exclude([f"{top}/home/private"])
for source, point in {"home": "above", "home/private": "same", "home/private/in": "part"}.items():
    os.makedirs(source), os.mkdir(point)
    subprocess.run(["mount", "--bind", source, point], check=True)
hidden = [f"{top}/{name}" for name in ("above/private/a", "same/a", "part/a")]
assert all(map(catalog.is_excluded, hidden))
assert paths(catalog.learn(typed(f"{top}/above/a", *hidden))) == {f"{top}/above/a"}
"""


def test_a_bind_mount_of_the_folder_its_parent_or_a_part_is_excluded_too(tmp_path, pytestconfig):
    need_root()
    need_programs("unshare", "mount")
    command = ["unshare", "--mount", sys.executable, "-c", BIND_MOUNTS, tmp_path]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
