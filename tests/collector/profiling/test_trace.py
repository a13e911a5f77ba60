"""What the kernel's tracepoints tell of a launch, on real file systems."""

import os
import shutil
import subprocess
import sys

import pytest
import trio

from dipecs_collector.profiling import trace
from dipecs_collector.profiling.trace import loaded_tracer
from dipecs_core import Catalog
from dipecs_core.catalog.profiles import refine
from dipecs_spec.host.ranges import total
from dipecs_spec.profiles import in_order_of_use
from tests.support.feeds import until
from tests.support.filesystems import KINDS, compressible, loop_mount
from tests.support.needs import need_programs, need_root
from tests.support.pagecache import cold_file
from tests.support.reader import MIB, THIRD_MIB, is_about, of, record


@pytest.fixture(autouse=True)
def _root():
    need_root()


@pytest.fixture
def _exact():
    with loaded_tracer() as tracer:
        if not tracer.is_exact:
            pytest.skip("needs the tracepoint mm_filemap_get_pages")


@pytest.mark.usefixtures("_exact")
def test_a_warm_launch_gives_exact_ranges_in_order(reader, tmp_path):
    files = [tmp_path / name for name in "cab"]
    for file in files:
        file.write_bytes(bytes(8 * MIB))
    seen = record(reader, "read", files[0], "map", files[1], "read", files[2]).observation
    parts = [(file.path, part) for file, part in in_order_of_use(refine(None, seen))]
    order = dict.fromkeys(path for path, _ in parts if path.startswith(str(tmp_path)))
    assert list(order) == list(map(str, files))
    assert of(seen.files, files[0]) == THIRD_MIB
    assert all(is_about(of(seen.cached, file), THIRD_MIB, MIB // 2) for file in files)


def test_without_the_newer_tracepoints_files_are_still_found(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "_EXACT", ("dipecs_absent",))
    file = cold_file(tmp_path / "read", 8 * MIB)
    seen = record(reader, "fork", "-", "read", file, "list", tmp_path).observation
    assert (of(seen.files, file), of(seen.cached, file)) == ((), THIRD_MIB)
    assert seen.folders == (str(tmp_path),)


def test_folders_and_probes_get_their_real_paths(reader, tmp_path, monkeypatch):
    for name in ("listed", "real", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "there").touch()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "leak").symlink_to(tmp_path / "private")
    monkeypatch.chdir(tmp_path)
    probed = ("link/there", tmp_path / "gone/below", "leak/there", "listed/gone", "/proc/stat")
    steps = [word for path in probed for word in ("probe", path)]
    steps += ["list", "listed", "list", "private"]
    seen = record(reader, *steps, exclude=[tmp_path / "private"]).observation
    assert seen.folders == (f"{tmp_path}/listed",)
    assert [path for path in seen.probes if path.startswith((str(tmp_path), "/proc"))] == [
        f"{tmp_path}/{name}" for name in ("link", "real/there", "gone", "leak")
    ]


def test_a_folder_that_is_excluded_later_leaves_the_profile(reader, tmp_path):
    program = shutil.copy(reader, tmp_path)
    seen = record(program, "list", "/usr/share", "probe", "/usr/share/doc/none").observation
    catalog = Catalog(0, stored := {}, None, None)
    profile = catalog.learn(seen)
    assert "/usr/share" in profile.folders and "/usr/share/doc/none" in profile.probes
    catalog.exclude(["/usr/share", str(tmp_path)])
    kept = (*stored["app"].folders, *stored["app"].probes)
    assert not any(path.startswith("/usr/share") for path in kept)
    assert not catalog.entry_points()


def test_what_a_helper_reads_as_another_user_is_not_traced(reader, tmp_path):
    script = "import os; os.seteuid(61001); open('/etc/group').read(); os.listdir('/usr/share')"
    with loaded_tracer() as tracer, tracer.trace(0) as traced:
        traced.add(os.getpid(), only_children=True)
        subprocess.run([sys.executable, "-S", "-c", script], check=True)
        paths = {use.path for use in traced.uses()}
    assert "/etc/ld.so.cache" in paths and paths.isdisjoint({"/etc/group", "/usr/share"})


def test_nothing_is_left_in_the_kernel_after_a_launch():
    with loaded_tracer() as tracer:
        descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        with tracer.trace(0) as traced:
            traced.add(os.getpid(), only_children=True)
            subprocess.run(["true"], check=True)
            assert list(traced.uses())
        assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208
        assert not any(list(tracer.maps[name].items()) for name in ("launches", "paths", "chunks"))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_large_file_that_a_helper_read_before_the_recording_is_learned(
    watched, reader, tmp_path, kind
):
    _, _, seen, start = watched
    (source := tmp_path / "disk").mkdir()
    (source / "data").write_bytes(compressible(20 * MIB))
    with loop_mount(kind, source) as mount:
        data = mount.point / "data"
        process = await start("sh", "-c", f"cat {data} >/dev/null; exec {reader} sleep 50000")
        try:
            await until(lambda: any(each.files for each in seen))
        finally:
            process.kill()
            await process.wait()
        [first, *_] = [each for each in seen if each.files]
        assert is_about(of(first.cached, data), ((0, 20 * MIB),))
        assert (str(data) in first.compressed) == (kind in ("btrfs", "squashfs"))
        await until(lambda: not seen[-1].provisional)
        await trio.to_thread.run_sync(mount.go_cold)


@pytest.mark.parametrize("kind", ["btrfs", "xfs"])
def test_a_sandboxed_apps_brief_opens_get_the_hosts_paths(reader, tmp_path, kind):
    need_programs("bwrap")
    (source := tmp_path / "disk").mkdir()
    with loop_mount(kind, source) as mount:
        files = mount.point / "files"
        subprocess.run(
            ["btrfs", "subvolume", "create", files] if kind == "btrfs" else ["mkdir", files],
            check=True,
        )
        (files / "data").write_bytes(compressible(4 * MIB))
        (files / "icons").mkdir()
        shutil.copy(reader, files)
        mount.go_cold()
        sandbox = ["bwrap", "--unshare-pid", "--ro-bind", files, "/app"]
        for folder in filter(os.path.exists, ("/usr", "/lib", "/lib64")):
            sandbox += ["--ro-bind", folder, folder]
        steps = ["read", "/app/data", "list", "/app/icons", "probe", "/app/none", "sleep", 500]
        seen = record(*sandbox, "/app/reader", *steps).observation
    assert is_about(of(seen.cached, files / "data"), THIRD_MIB)
    assert f"{files}/icons" in seen.folders and f"{files}/none" in seen.probes
    paths = (*(file.path for file in seen.files), *seen.folders, *seen.probes)
    assert not any(path.startswith("/app/") for path in paths)
    assert total(of(refine(None, seen).files, files / "data")) < 2 * MIB
