"""An ext4 image of ``/usr`` with the real apps, built once and then only read."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from tools.benchmarks.real_apps import ADDED_FILES, PACKAGES

#: Delete it to take in upgraded apps.
CACHE = Path("/var/cache/dipecs-benchmarks")
# The kernel's allocator places the files, as in an installation. `mkfs -d` would pack them.
_BUILD = """
set -e
truncate -s 32G "$1"
mkfs.ext4 -q -O ^has_journal "$1"
mount -o loop "$1" /mnt
cd /usr
cp -a --parents bin lib64 lib/*-linux-gnu lib/chromium lib/gimp lib/jvm lib/libreoffice \
    lib/locale lib/os-release lib/python3* /mnt
tar -c --anchored --exclude=share/doc --exclude=share/man --exclude=share/locale share |
    tar -x -C /mnt
cp -r "$2"/. /mnt
umount /mnt
"""


def app_image() -> Path:
    CACHE.mkdir(exist_ok=True)
    image, new, added = CACHE / "usr.ext4", CACHE / "usr.new", CACHE / "added"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if image.exists():
            return image
        if subprocess.run(["dpkg", "--status", *PACKAGES], capture_output=True).returncode:
            sys.exit(f"install the apps first: apt install {' '.join(PACKAGES)}")
        print(f"building {image}, about 4 GB", file=sys.stderr)
        for name, text in ADDED_FILES.items():
            (added / name).parent.mkdir(parents=True, exist_ok=True)
            (added / name).write_text(text)
            (added / name).chmod(0o755)
        new.unlink(missing_ok=True)
        subprocess.run(["unshare", "--mount", "sh", "-c", _BUILD, "sh", new, added], check=True)
        shutil.rmtree(added)
        return new.rename(image)
