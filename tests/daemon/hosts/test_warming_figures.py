"""What a real daemon says that a warm-up paid, for real launches and the real page cache."""

import os
import signal
import subprocess
import time

import pytest

from dipecs_daemon.control import messages
from tests.support.daemon import scoped_daemon, wait_for
from tests.support.needs import need_programs
from tests.support.pagecache import cold_file, evict
from tests.support.plain_user import public_folder
from tests.support.users import ONE, call_as

MIB = 1 << 20
SIZE = 32 * MIB

_VIEWER = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int argc, char **argv) {
    static char buffer[4096];
    int fd = open(argv[1], O_RDONLY), maps = argv[2][0] == 'm';
    long length = atol(argv[3]);
    if (argv[2][0] == 's') lseek(fd, 0, SEEK_END), length = 0;
    if (argv[2][0] == 'z') read(fd, buffer, 3), fd = open("/dev/zero", O_RDONLY);
    volatile char *map = maps ? mmap(0, length, PROT_READ, MAP_SHARED, fd, 0) : 0;
    for (long at = 0; at < length; at += 4096) maps ? map[at] : read(fd, buffer, 4096);
    pause();
}
"""


@pytest.mark.parametrize(
    ("name", "way", "needs", "evicted", "used", "user"),
    [
        ("tiny", "read", 3, SIZE, 0, 0),
        ("tiny", "read", 3, 0, 0, ONE),
        ("data", "map", SIZE, SIZE // 4, SIZE * 3 // 4, ONE),
        ("data", "map", SIZE // 4, 0, SIZE // 4, 0),
        ("data", "read", SIZE, 0, SIZE, 0),
        ("data", "read", SIZE // 2, 0, SIZE // 2, ONE),
        ("data", "seek", SIZE, 0, 0, 0),
        ("data", "zeros", SIZE, 0, 0, 0),
    ],
)
def test_a_launch_is_credited_with_what_was_cached_and_needed(
    name, way, needs, evicted, used, user
):
    need_programs("cc")
    with public_folder() as folder, scoped_daemon(folder) as daemon:
        (folder / "viewer-1.0").mkdir()
        viewer, data = folder / "viewer-1.0/viewer", cold_file(folder / "viewer-1.0/data", SIZE)
        subprocess.run(["cc", "-w", "-xc", "-", "-o", viewer], input=_VIEWER.encode(), check=True)
        (folder / "viewer-1.0/tiny").write_text("abc")
        daemon.start(config="warming.hourly_budget_mb = 0")
        data.read_bytes()  # so that a busy disk cannot cut the first launch short
        pid = daemon.launch(viewer, data, "map", SIZE, user=user)
        wait_for(lambda: "viewer" in call_as(user, daemon, messages.GetStatus()).profiles)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: daemon.log.read_text().count("files of viewer") >= 2)  # the final look
        daemon.stop()
        daemon.start()
        evict(data)
        call_as(user, daemon, messages.Warm(app="viewer"))
        if evicted:
            with data.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, evicted, os.POSIX_FADV_DONTNEED)
        daemon.stop()
        daemon.start()

        daemon.scope.start(viewer, folder / "viewer-1.0" / name, way, needs, user=user)

        def settled():
            paid = call_as(user, daemon, messages.GetStatus()).payoff
            return paid.hit_rate is not None and paid

        paid = wait_for(settled, 90)
    assert used - 2 * MIB < paid.used_bytes <= used
    assert paid.used_bytes + paid.wasted_bytes + paid.unproved_bytes == pytest.approx(SIZE, abs=MIB)
    expected = (0, 0, 1) if way == "zeros" else (bool(used), not used, 0)
    assert (paid.hits, paid.misses, paid.unproved) == expected


def test_a_launch_too_short_to_record_leaves_a_taught_warm_up_unproved():
    need_programs("sha256sum")
    with public_folder() as folder, scoped_daemon(folder) as daemon:
        data = cold_file(folder / "demo.bin", 3 * SIZE)
        daemon.start()
        assert daemon.cli("learn", "demo", "--", "sha256sum", data).returncode == 0
        evict(data)
        daemon.call(messages.Warm(app="demo"))

        def launch_until_seen():
            daemon.scope.start("sha256sum", data)
            time.sleep(2)
            return daemon.status().payoff.hit_rate is not None

        wait_for(launch_until_seen)
        paid = daemon.status().payoff
        assert "0 unused, 1 unproved" in daemon.cli("status").stdout
    assert paid.unproved_bytes == pytest.approx(3 * SIZE, abs=MIB)
    assert (paid.hits, paid.used_bytes, paid.wasted_bytes) == (0, 0, 0)
