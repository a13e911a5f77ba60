import pytest

from dipecs_spec.host.mounts import MountTable

HOST = MountTable(rb"""1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:40 / /home rw - autofs systemd-1 rw
3 2 0:33 /@home /home rw - btrfs /dev/sda2 rw
4 1 0:50 / /mnt/my\040share rw - nfs4 server:/ rw
5 4 8:3 / /mnt/my\040share/disk rw - ext4 /dev/sda3 rw
6 1 8:4 / /windows rw - fuseblk /dev/sda4 rw
7 1 0:5 / /proc rw - proc proc rw
8 1 0:6 / /tmp rw - tmpfs tmpfs rw
""")
FLATPAK = MountTable(b"""20 0 0:70 /newroot / rw - tmpfs tmpfs rw
21 20 8:1 /var/lib/flatpak/app/x/files /app ro - ext4 /dev/sda1 rw
22 20 0:33 /@home/me /home/me rw - btrfs /dev/sda2 rw
""")


@pytest.mark.parametrize("path", ["/usr/bin/x", "/home/me/x", "/mnt/my shared", "/tmp/x"])
def test_local_storage_is_safe(path):
    assert HOST.is_safe(path)


@pytest.mark.parametrize("path", ["/mnt/my share", "/mnt/my share/disk/x", "/windows/x", "/proc/1"])
def test_a_way_through_a_server_or_into_a_pseudo_file_system_is_not(path):
    assert not HOST.is_safe(path)


def test_a_sandboxs_paths_are_found_on_the_host():
    assert list(HOST.aliases("/app/bin/x", FLATPAK)) == ["/var/lib/flatpak/app/x/files/bin/x"]
    assert list(HOST.aliases("/home/me/x", FLATPAK)) == ["/home/me/x"]
    assert list(HOST.aliases("/application", FLATPAK)) == []
