"""What a real daemon stores of real launches, and whose launches it has room for."""

import contextlib
import os
import sys

from dipecs_core.stores.database import Database
from dipecs_spec.profiles import FileRanges, LaunchProfile
from tests.support.daemon import scoped_daemon, sleeper, wait_for
from tests.support.pagecache import cold_file
from tests.support.plain_user import public_folder

ONE, OTHER = 61001, 61002
HOLDER = "import sys, time; fs = [open(p, 'rb') for p in sys.argv[1:]]; [f.read() for f in fs]; time.sleep(600)"  # noqa: E501


def stored_paths(daemon, app, uid):
    with contextlib.closing(Database(daemon.state / "dipecs.db")) as database:
        profile = database.table("profiles", uid, LaunchProfile).get(app)
    return {file.path for file in profile.files} if profile else set()


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return [str(cold_file(folder / name, 4096)) for name in names]


def test_a_script_keeps_its_own_files_and_none_of_its_users(daemon, tmp_path):
    home = tmp_path / "home"
    own = create(home, "apps/notes/data", ".config/notes/settings", "cache/notes/index")
    private = create(home, "Documents/.zq7.txt.swp", "Geladen/zq7.pdf", ".ssh/zq7", "zq7")
    (home / ".config/user-dirs.dirs").write_text('XDG_DOWNLOAD_DIR="$HOME/Geladen"\n')
    scripts = home / "apps/notes/notes.py", home / "Geladen/loose.py"
    daemon.start()
    for script in scripts:
        script.write_text(HOLDER)
        env = "env", f"HOME={home}", f"XDG_CACHE_HOME={home}/cache"
        daemon.scope.start(*env, sys.executable, "-S", script, *own, *private)
    wait_for(lambda: {"notes.py", "loose.py"} <= set(daemon.status().profiles))
    assert daemon.stop() == 0
    assert stored_paths(daemon, "notes.py", os.geteuid()) >= set(own)
    assert stored_paths(daemon, "loose.py", os.geteuid()).isdisjoint(own)
    assert b"zq7" not in daemon.stored_bytes()


def test_a_brief_launch_drops_the_documents_that_an_older_release_stored(daemon, tmp_path):
    (tmp_path / "app").mkdir()
    program, uid = sleeper(tmp_path / "app", "viewer"), os.geteuid()
    files = tuple(
        FileRanges(path=path, size=1, mtime_ns=0, ranges=((0, 1),), credit=12)
        for path in (str(program), f"{tmp_path}/Documents/zq7.pdf")
    )
    daemon.state.mkdir(mode=0o700)
    with contextlib.closing(Database(daemon.state / "dipecs.db")) as database:
        table = database.table("profiles", uid, LaunchProfile)
        table["viewer"] = LaunchProfile(executable=str(program), files=files)
    daemon.start()
    daemon.scope.start(program, 1.5)
    stored = {file.path for file in files}
    wait_for(lambda: stored_paths(daemon, "viewer", uid) & stored == {str(program)}, 10)
    assert daemon.stop() == 0
    assert b"zq7" not in daemon.stored_bytes()


def test_one_users_launches_leave_room_for_anothers():
    with public_folder() as folder, scoped_daemon(folder) as daemon:
        daemon.start()
        for number in range(12):
            daemon.scope.start(sleeper(folder, f"busy{number}"), 600, user=ONE)
        apps = [sleeper(folder, f"app{number}") for number in range(5)]
        for app in apps:
            daemon.scope.start(app, 600, user=OTHER)
        wait_for(lambda: all(str(app) in stored_paths(daemon, app.name, OTHER) for app in apps), 15)
