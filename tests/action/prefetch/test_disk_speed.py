import os
import time

import pytest

from dipecs_action.linux.page_cache import disk_address
from dipecs_action.prefetch import disk_speed
from dipecs_spec.host.mounts import Mount, MountTable
from tests.support.pagecache import cold_file


@pytest.mark.parametrize(
    ("name", "rotates", "speed"),
    [
        ("sda", 1, disk_speed.HARD_DISK),
        ("sda", 0, disk_speed.SATA_SSD),
        ("nvme0n1", 0, disk_speed.NVME),
        ("mmcblk0", 0, disk_speed.MEMORY_CARD),
    ],
)
def test_the_guess_looks_through_encryption_and_partitions(tmp_path, name, rotates, speed):
    for folder in (f"{name}/queue", f"{name}/part1/partition", "dm-0/slaves", "dev/block"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / name / "queue/rotational").write_text(f"{rotates}\n")
    (tmp_path / "dm-0/slaves/part1").symlink_to(tmp_path / name / "part1")
    (tmp_path / "dev/block/253:0").symlink_to(tmp_path / "dm-0")
    mount = Mount("253:0", "/", "/", "ext4", "/dev/mapper/root")
    assert disk_speed.guess_speed(mount, tmp_path) == speed


def test_measurements_correct_both_costs_of_a_wrong_guess():
    speed = disk_speed.SATA_SSD
    for read_bytes, seeks in [(300 << 20, 20), (20 << 20, 900)] * 15:
        speed = speed.after(read_bytes, seeks, read_bytes / 120e6 + seeks * 0.01)
    assert 1 / speed.secs_per_byte == pytest.approx(120e6, rel=0.05)
    assert speed.secs_per_seek == pytest.approx(0.01, rel=0.05)


def test_a_tiny_load_says_nothing_about_the_disk():
    assert disk_speed.NVME.after(4096, 1, 3.0) == disk_speed.NVME


def test_two_files_lie_at_different_places_on_the_disk(tmp_path):
    places = []
    for name in "ab":
        with cold_file(tmp_path / name, 1 << 20).open("rb") as file:
            address = disk_address(file.fileno())
            places += [address(0), address(os.sysconf("SC_PAGE_SIZE"))]
    if not any(places):
        pytest.skip("needs a file system with FIEMAP")
    assert len(set(places)) == 4


def test_the_time_of_a_load_leaves_out_other_work(tmp_path, monkeypatch):
    disk = tmp_path / "dev/block/8:0"
    disk.mkdir(parents=True)
    [mount] = MountTable(b"1 1 8:0 / / rw - ext4 /dev/sda rw\n")
    ours = 450_000_000  # a second's worth for a SATA SSD

    def secs(blocked, moved):
        monkeypatch.setattr(disk_speed, "blocked_secs", iter([0, blocked]).__next__)
        (disk / "stat").write_text("0 0 0 0 0 0 0")
        timer = disk_speed.DiskTimer(mount, tmp_path)
        (disk / "stat").write_text(f"0 0 {ours // 512} 0 0 0 {(moved - ours) // 512}")
        return timer.secs(ours)

    assert secs(0.5, ours) == pytest.approx(0.5)
    assert secs(2, 4 * ours) == pytest.approx(0.5, rel=0.01)
    assert secs(60, ours) == pytest.approx(1)


def test_work_on_the_processor_is_not_time_at_the_disk():
    timer, until = disk_speed.DiskTimer(None), time.thread_time() + 0.2
    while time.thread_time() < until:
        pass
    assert timer.secs(1 << 30) < 0.1
