"""Which of the files that a launch read its profile may hold."""

import os

import attrs
import pytest

from dipecs_core.catalog.profiles import refine
from dipecs_spec.profiles import AppLayout, FileOrigin, FileRanges, LaunchObservation, LaunchProfile
from tests.core.catalog.test_exclusions import catalog_of

HOME = "/home/ann"
BASES = (".config", ".cache", ".local/share", ".local/state")


def file(path, ranges=((0, 1),)):
    return FileRanges(
        path=str(path).replace("~/", f"{HOME}/", 1), size=1, mtime_ns=0, ranges=ranges
    )


def launch(*paths, app="vim", program="/usr/bin/vim", script=None, helper=None, **more):
    layout = AppLayout(
        executables=(file(program).path,),
        scripts=(file(script).path,) if script else (),
        helpers=(file(helper).path,) if helper else (),
        homes=(HOME, "/tmp/portable/home"),
        base_folders=tuple(f"{HOME}/{base}" for base in BASES),
        user_folders=(f"{HOME}/Dokumente", f"{HOME}/Geladen"),
    )
    seen = LaunchObservation(
        app=app,
        uid=1000,
        started_ms=0,
        executable=layout.executables[0],
        files=tuple(map(file, paths)),
        read_bytes=0,
        unattended=True,
        layout=layout,
    )
    return attrs.evolve(seen, **more)


def paths(profile):
    return {file.path.replace(f"{HOME}/", "~/", 1) for file in profile.files}


def python(script):
    return {"app": "tool.py", "program": "/usr/bin/python3.12", "script": script}


@pytest.mark.parametrize(
    ("how", "kept", "dropped"),
    [
        (
            {},
            """/usr/share/vim/syntax.vim /etc/vimrc /nix/store/a/b ~/.vimrc ~/.vim/plugin/a.vim
            ~/.config/vim/a ~/.cache/fontconfig/a ~/.local/share/fonts/a.ttf /var/lib/vim/addons""",
            """~/Documents/.medical-results.txt.swp ~/Documents/a.pdf ~/notes ~/.diary
            /etc/.hosts.swp
            ~/.ssh/id_work ~/.config/chat/cookies ~/.config/chat/vim/a ~/.mozilla/firefox/a
            ~/.local/share/Trash/files/a ~/.cache/thumbnails/large/1.png /tmp/a /var/tmp/a
            /var/mail/ann /mnt/a /media/ann/stick/a /srv/a /opt/shared/a /var/lib/cloud/ann/a
            /home/bob/.vimrc /home/bob/.config/vim/a /usr/home/bob/a /usr/local/src/secret/a.c
            ~/.vim/swap/will.txt.swp ~/.vim/backup/will.txt ~/.vim/undodir/will.txt ~/.vim/will.txt~
            ~/.vim/tmp/%srv%will ~/.vim/view/~=+will= ~/.cache/vim/home/ann/will
            ~/.cache/vim/-home-ann-will/a ~/.local/state/vim/1234.a.pdf.xml
            ~/work/node_modules/a/b""",
        ),
        (
            {
                "app": "libreoffice-startcenter",
                "program": "/usr/lib/libreoffice/program/soffice.bin",
            },
            "~/.config/libreoffice/4/user/registrymodifications.xcu",
            "~/Dokumente/.~lock.a.odt# ~/.config/libreoffice/4/user/backup/a.odt",
        ),
        (
            {"app": "firefox-esr", "program": "/usr/lib/firefox-esr/firefox-esr"},
            "~/.mozilla/firefox/a/places.sqlite ~/.cache/mozilla/firefox/a ~/snap/firefox/common/a",
            "~/.mozilla/thunderbird/a ~/snap/firefox/common/Downloads/a ~/snap/chat/a",
        ),
        (
            {"app": "org.gimp.GIMP", "program": "/usr/bin/bwrap"},
            "~/.config/GIMP/a ~/.var/app/org.gimp.GIMP/a ~/.local/share/flatpak/runtime/a",
            "~/.var/app/org.example.Chat/a",
        ),
        ({"app": "ssh", "program": "/usr/bin/ssh"}, "/etc/ssh/ssh_config", "~/.ssh/id_work"),
        ({"app": "app1", "program": "/usr/bin/app1"}, "~/.config/app1/a", "~/.config/app2/a"),
        ({"helper": "/usr/bin/git"}, "/usr/bin/git", "~/.config/git/credentials"),
        ({"helper": "/opt/jdk/bin/java"}, "/opt/jdk/lib/modules", "/opt/other/a"),
        ({"program": "~/tool"}, "~/tool", "~/a ~/work/a"),
        ({"program": "~/bin/tool"}, "~/bin/tool", "~/a"),
        ({"program": "~/.local/bin/tool"}, "~/.local/lib/tool/a", "~/.local/share/chat/a"),
        ({"program": "~/.cargo/bin/tool"}, "~/.cargo/bin/tool", "~/.cargo/credentials.toml"),
        ({"program": "~/Geladen/tool"}, "~/Geladen/tool", "~/Geladen/a"),
        ({"program": "/home/bob/tool"}, "/home/bob/tool", "/home/bob/a"),
        ({"program": "/home/bob/Downloads/tool"}, "/etc/a", "/home/bob/Downloads/a"),
        ({"program": "/tmp/tool"}, "/tmp/tool", "/tmp/a"),
        ({"program": "/run/media/ann/stick/tool"}, "/etc/a", "/run/media/ann/stick/a"),
        ({"program": "/mnt/disk/tool"}, "/etc/a", "/mnt/disk/a"),
        ({"program": "~/Geladen/game-1.2/game"}, "~/Geladen/game-1.2/data/a.png", "~/Geladen/a"),
        (
            {"program": "~/ide/bin/ide"},
            "~/ide/lib/a.jar ~/ide/plugins/a.jar",
            "~/ide-notes/a ~/ide/.a.swp",
        ),
        (
            {"program": "/tmp/portable/app"},
            "/tmp/portable/libapp.so /tmp/portable/data",
            "/tmp/portable/home/a",
        ),
        ({"program": "~/Documents/tax/calc"}, "~/Documents/tax/calc", "~/Documents/tax/divorce"),
        ({"program": "~/proj/a.out"}, "~/proj/a.out", "~/proj/salaries ~/proj/data/staff.db"),
        ({"program": "~/proj/a.out"}, "~/proj/liba.so", "~/proj/salaries.csv"),
        ({"program": "~/diary/diary"}, "~/diary/diary", "~/diary/monday"),
        ({"program": "~/work/bin/tool"}, "~/work/bin/tool", "~/work/clients/a"),
        ({"program": "/srv/viewer/run"}, "/srv/viewer/data.bin", "/srv/a /srv/viewer/a.pdf"),
        (python("/srv/tool/tool.py"), "/srv/tool/model.bin", "/srv/a"),
        (python("/srv/work/plot.py"), "/srv/work/plot.py", "/srv/work/results.json"),
        ({"program": "~/cad/bin/cad"}, "~/cad/share/parts.db", "~/drawing"),
        ({"program": "/mnt/disk/taxes/calc"}, "/etc/a", "/mnt/disk/taxes/a"),
        (python("~/Desktop/taxes/sum.py"), "~/Desktop/taxes/sum.py", "~/Desktop/taxes/a"),
        (python("~/Nextcloud/sync.py"), "~/Nextcloud/sync.py", "~/Nextcloud/Legal/a"),
        (
            python("~/work/plot.py"),
            """~/work/.venv/lib/python3.12/site-packages/a/b.dat ~/work/fast.so
            ~/work/__pycache__/axes.cpython-312.pyc""",
            "~/work/clients/a ~/work/results.json",
        ),
        ({"program": "/usr/bin/node", "script": "~/w/a.js"}, "~/w/node_modules/a/b", "~/w/a.json"),
        (
            {"app": "notes", "program": "~/.local/bin/notes"},
            "~/.local/share/notes/index.db",
            "~/.local/share/notes/My-diagnosis.md ~/.local/share/notes/scan.JPG",
        ),
        (
            {"program": "~/Downloads/ff/firefox-bin"},
            "~/Downloads/ff/libxul.so ~/Downloads/ff/browser/omni.ja",
            "~/Downloads/a ~/Downloads/ff/saved.pdf",
        ),
        ({"program": "~/b/blender"}, "~/b/lib/libtbb.so.2 ~/b/4.2/datafiles/a.png", "~/a.blend"),
        ({"program": "~/opt/ide/ide"}, "~/opt/ide/plugins/a", "~/opt/a"),
        ({"program": "~/Downloads/Game/game.x86_64"}, "~/Downloads/Game/data/a", "~/Downloads/a"),
        ({"program": "~/Geladen/g.x86_64"}, "~/Geladen/g.pck ~/Geladen/g_Data/a", "~/Geladen/a"),
        (
            {"program": "/mnt/ssd/steamapps/common/Game/bin/x64/game"},
            "/mnt/ssd/steamapps/common/Game/maps/a.png",
            "/mnt/ssd/steamapps/common/Other/a /mnt/ssd/a",
        ),
        ({"program": "~/.local/share/tool/tool"}, "~/.local/share/tool/a.png", "~/.local/a"),
        (python("~/Dokumente/tool.py"), "~/Dokumente/tool.py", "~/Dokumente/a"),
        (python("~/Dokumente/taxes/tool.py"), "~/env/lib/python3.12/a.py", "~/Dokumente/taxes/a"),
        (python("~/apps/tool/tool.py"), "~/apps/tool/data ~/.config/tool/a", "~/apps/a"),
        ({"script": "~/apps/Paint.AppImage"}, "~/apps/Paint.AppImage", "~/apps/a"),
    ],
)
def test_an_unattended_launch_gives_the_apps_files_alone(how, kept, dropped):
    assert paths(refine(None, launch(*kept.split(), *dropped.split(), **how))) == set(kept.split())


def test_a_library_counts_anywhere_if_it_was_mapped():
    files = file("~/work/libmapped.so.1"), file("~/work/libread.so", ())
    seen = launch(files=files, cached=(file("~/work/libread.so"),))
    assert paths(refine(None, seen)) == {"~/work/libmapped.so.1"}


@pytest.mark.parametrize(
    "next_launch",
    [
        launch("/usr/bin/vim", "~/Documents/a.pdf"),
        launch("/usr/bin/vim", provisional=True),
        launch("/usr/bin/vim", unattended=False),
        launch(),
        launch(provisional=True, read_bytes=None),
    ],
    ids=["warm", "early", "typed", "light", "brief"],
)
def test_documents_that_an_older_release_stored_go_at_any_launch(next_launch, monkeypatch):
    monkeypatch.setattr(os.path, "lexists", lambda _: True)
    own = {"/usr/bin/vim", "~/.vimrc"}
    files = [
        attrs.evolve(file(path), credit=12, elusive=True) for path in {*own, "~/Documents/a.pdf"}
    ]
    stored = {"vim": LaunchProfile(executable="/usr/bin/vim", files=tuple(files))}
    catalog_of(stored).learn(next_launch)
    assert paths(stored["vim"]) == own


def test_a_brief_launch_makes_no_profile():
    catalog_of(stored := {}).learn(launch(provisional=True, read_bytes=None))
    assert not stored


def test_a_helpers_files_outlast_a_launch_that_did_not_show_the_helper():
    jdk = {"/opt/jdk/bin/java", "/opt/jdk/lib/modules"}
    old = refine(None, launch(*jdk, helper="/opt/jdk/bin/java"))
    assert paths(refine(old, launch("/usr/bin/vim"))) == {"/usr/bin/vim", *jdk}


def test_a_file_is_judged_again_at_the_next_launch():
    document = attrs.evolve(file("~/work/results"), credit=12, origin=FileOrigin.APP)
    old = LaunchProfile(executable="/usr/bin/vim", files=(document,))
    assert paths(refine(old, launch("/usr/bin/vim"))) == {"/usr/bin/vim"}


def test_an_apps_deleted_file_goes_at_the_next_launch_and_calls_for_a_scrub(tmp_path):
    library, kept, deleted = names = [str(tmp_path / name) for name in ("liba.so", "a", "b")]
    for name in ("liba.so", "a"):
        (tmp_path / name).touch()
    catalog, program = catalog_of({}), str(tmp_path / "app")
    for _ in range(3):
        catalog.learn(launch(*names, program=program))
    assert deleted in catalog.possibly_private_paths("vim")
    assert paths(catalog.learn(launch(library, program=program))) == {library, kept}


def test_a_taught_file_stays_while_it_exists_and_is_read(tmp_path):
    read, unread, deleted = taught = [str(tmp_path / name) for name in "abc"]
    for name in "abc":
        (tmp_path / name).touch()
    catalog, usual = catalog_of({}), launch("/usr/bin/vim", read, "~/new.pdf")
    catalog.learn(launch("/usr/bin/vim", *taught, unattended=False))
    for _ in range(4):  # sampling can miss a file in a warm launch
        assert paths(catalog.learn(launch("/usr/bin/vim"))) == {"/usr/bin/vim", *taught}
    os.unlink(deleted)  # noqa: PTH108
    assert paths(catalog.learn(launch())) == {"/usr/bin/vim", read, unread}
    cold = attrs.evolve(usual, cached=usual.files, read_bytes=3)
    for seen in [cold, *[usual] * 40]:
        assert paths(catalog.learn(seen)) == {"/usr/bin/vim", read}
