"""The benchmarks' modelled disk, as a real block device."""

import mmap
import os
import time

import pytest

from tests.support.needs import need_programs, need_root
from tools.benchmarks.modelled_disk import Model, modelled_disk

BLOCK, SIZE = 4096, 16 << 20
MODEL = Model(100e6, seek_secs=0.02, stroke_secs=0.02)


@pytest.fixture
def image(tmp_path):
    need_root()
    need_programs("cc")
    (path := tmp_path / "image").write_bytes(os.urandom(SIZE))
    return path


def read_block(disk, offset):
    """The block, the disk's work for it, and how long that took."""
    device, block = os.open(disk.device, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, BLOCK)
    before, began = disk.work(), time.monotonic()
    os.preadv(device, [block], offset)
    os.close(device)
    return block[:], disk.work() - before, time.monotonic() - began


def test_a_far_read_waits_for_a_seek(image):
    with modelled_disk(image, MODEL) as disk:
        read_block(disk, 0)
        data, work, secs = read_block(disk, BLOCK + SIZE // 2)
    assert data == image.read_bytes()[BLOCK + SIZE // 2 :][:BLOCK]
    assert (work.seeks, work.read_bytes) == (1, BLOCK)
    assert secs >= work.busy_secs == pytest.approx(0.02 + 0.02 * 0.5**0.5, rel=0.01)


def test_a_short_skip_forward_costs_its_gap(image):
    with modelled_disk(image, MODEL) as disk:
        read_block(disk, 0)
        _, work, _ = read_block(disk, 1 << 20)
    assert (work.seeks, work.busy_secs) == (0, pytest.approx((1 << 20) / 100e6, rel=0.01))


@pytest.mark.parametrize("model", [MODEL, None])
def test_the_device_is_removed_afterwards(image, model):
    with modelled_disk(image, model) as disk:
        assert disk.device.is_block_device()
    assert not disk.device.exists()
