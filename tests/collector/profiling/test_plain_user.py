"""What a launch shows to a daemon without privilege."""

import shutil
import subprocess
import time

from dipecs_collector.linux import procfs
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_collector.profiling.footprint import Footprint
from dipecs_spec.host.ranges import total
from dipecs_spec.profiles import AppLayout, FileRanges, LaunchObservation, LaunchProfile
from tests.support.pagecache import cold_file
from tests.support.plain_user import as_nobody, public_folder
from tests.support.reader import MIB, of


def blank(**more):
    return LaunchObservation(
        app="app", uid=0, started_ms=2**42, executable=None, files=(), read_bytes=None, **more
    )


def test_brief_opens_of_cached_files_are_heard_and_our_own_are_not(reader):
    with public_folder() as folder:
        program = shutil.copy(reader, folder)
        names = ("old", "libnew.so.1.2", "ours")
        for name in names:
            (folder / name).write_text("text")
            (folder / name).chmod(0o644)
        (folder / "libnew.so.1").symlink_to("libnew.so.1.2")
        old, new, ours = (folder / name for name in names)
        known = [FileRanges(path=str(each), size=4, mtime_ns=0, ranges=()) for each in (old, ours)]

        def launch():
            with Footprint(PathFilter(()), LaunchProfile(files=tuple(known))) as footprint:
                footprint.start_watch()
                ours.read_bytes()
                subprocess.run([program, "read", new, "read", old, "list", folder], check=True)
                return footprint.observe(blank())

        seen = as_nobody(launch)
    in_order = sorted(seen.files, key=lambda file: file.first_use)
    assert [file.path for file in in_order] == [program, str(new), str(old)]
    assert (seen.folders, seen.probes) == ((str(folder),), (f"{folder}/libnew.so.1",))


def test_a_large_file_that_a_helper_read_unseen_is_found_in_the_install_folder(reader):
    with public_folder() as folder:
        program = shutil.copy(reader, folder)
        read, unread = (cold_file(folder / name, 20 * MIB) for name in ("read", "unread"))
        for file in (read, unread):
            file.chmod(0o644)

        def launch():
            script = f"cat {read} >/dev/null; exec {program} sleep 50000"
            with subprocess.Popen(["sh", "-c", script]) as process:
                while procfs.executable(process.pid) != program:
                    time.sleep(0.01)
                footprint = Footprint(PathFilter(()))
                footprint.sample([procfs.status(process.pid).id])
                process.kill()
            return footprint.observe(blank(layout=AppLayout(entry_points=(program,))))

        seen = as_nobody(launch)
    assert total(of(seen.cached, read)) > 18 * MIB
    assert total(of(seen.cached, unread) or ()) < MIB
