"""A read-only block device that is as slow as a hard disk or eMMC. Needs root and a C compiler."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs


@attrs.frozen
class Model:
    """A seek takes ``seek_secs + stroke_secs * sqrt(distance / size)``."""

    bytes_per_sec: float
    request_secs: float = 0
    seek_secs: float = 0
    stroke_secs: float = 0


HARD_DISK, EMMC, PLAIN = "hdd", "emmc", "plain"
#: The plain disk is the one that holds the image, at its own speed.
MODELS = {
    HARD_DISK: Model(100e6, seek_secs=5.7e-3, stroke_secs=3e-3),
    EMMC: Model(150e6, request_secs=0.4e-3),
    PLAIN: None,
}


@attrs.frozen
class DiskWork:
    busy_secs: float = 0
    seeks: int = 0
    read_bytes: int = 0

    def __sub__(self, earlier: "DiskWork") -> "DiskWork":
        return DiskWork(
            self.busy_secs - earlier.busy_secs,
            self.seeks - earlier.seeks,
            self.read_bytes - earlier.read_bytes,
        )


@attrs.frozen
class Disk:
    device: Path
    model: Model | None
    _server: "subprocess.Popen[str]"

    def work(self) -> DiskWork:
        """Since the device was made. On the plain disk, seeks are not counted."""
        stat = Path("/sys/block", self.device.name, "stat").read_text().split()
        read_bytes, busy_ms = int(stat[2]) * 512, int(stat[9])
        if self.model is None:
            return DiskWork(busy_ms / 1000, 0, read_bytes)
        assert self._server.stdout
        print(file=self._server.stdin, flush=True)
        busy_secs, seeks = self._server.stdout.readline().split()
        return DiskWork(float(busy_secs), int(seeks), read_bytes)


@contextmanager
def modelled_disk(image: Path, model: Model | None) -> Iterator[Disk]:
    """Leaving waits until the device is unmounted. Many disks can share one image."""
    with TemporaryDirectory() as folder:
        program, source = Path(folder, "modelled_disk"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-pthread", "-o", program, source, "-lm"], check=True)
        command = [str(word) for word in (program, image, *(attrs.astuple(model) if model else ()))]
        pipe = subprocess.PIPE
        # In a session of its own it outlives Ctrl-C, and serves whatever is still reading.
        server = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
        )
    with server:
        if not (server.stdout and (name := server.stdout.readline().strip())):
            raise RuntimeError("cannot make a modelled disk: it needs FUSE and loop devices")
        settings = {
            "scheduler": "mq-deadline",
            "max_sectors_kb": 1024,
            # Writing this resets the readahead, so it comes first.
            "rotational": int(bool(model and model.seek_secs)),
            "read_ahead_kb": 128,
        }
        for setting, value in settings.items():
            Path("/sys/block", Path(name).name, "queue", setting).write_text(str(value))
        yield Disk(Path(name), model, server)
