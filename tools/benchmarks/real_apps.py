"""Five real apps. Each starts, does a piece of work, says so, and stays open."""

from collections.abc import Mapping

import attrs

PACKAGES = "chromium", "libreoffice-writer", "gimp", "default-jre-headless", "python3-scipy"


@attrs.frozen
class App:
    """A daemon learns ``command`` with each of ``learned`` in turn. ``other`` is then measured.

    ``ready`` is what the app prints after its work. ``documents`` are put in its home folder.
    """

    id: str
    command: str
    learned: tuple[str, ...]
    other: str
    documents: Mapping[str, str] = attrs.Factory(dict)
    ready: bytes = b"work-done"
    #: Makes the profile that ``documents`` add to.
    setup: str = "true"


def _page(body: str) -> str:
    return f"{body}<script>onload = () => console.log('work-done')</script>"


def _drawing(steps: str) -> str:
    return (
        "'(let* ((image (car (gimp-image-new 320 240 RGB)))"
        ' (layer (car (gimp-layer-new image 320 240 RGB-IMAGE "a" 100 0))))'
        f' (gimp-image-insert-layer image layer 0 0) {steps} (gimp-message "work-done"))\''
    )


_MACRO = """<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1"
 script:language="StarBasic">Sub Main
If ThisComponent.CurrentController.PageCount Then Shell("/bin/echo", 0, "work-done")
End Sub</script:module>
"""

APPS = {
    "chromium": App(
        "chromium",
        "chromium --headless --no-sandbox --disable-gpu --no-first-run --enable-logging=stderr"
        " --disable-background-networking --disable-component-update {}",
        ("news.html", "form.html"),
        "prices.html",
        {
            "news.html": _page("<h1>News</h1><p>Rain, then <a href=sun>sun</a>."),
            "form.html": _page("<form><label>Name <input></label><button>Send</button></form>"),
            "prices.html": _page(
                "<table border><tr><th>Tea<td><i>2.50</i></table><svg><circle r=40 /></svg>"
            ),
        },
    ),
    "libreoffice": App(
        "libreoffice-startcenter",
        "libreoffice --headless --norestore {} macro:///Standard.Module1.Main",
        ("letter.txt", "notes.rtf"),
        "prices.rtf",
        {
            "letter.txt": "Dear all,\n",
            "notes.rtf": r"{\rtf1 Notes\par Buy tea.\par}",
            "prices.rtf": r"{\rtf1 {\b Prices}\par\trowd\cellx2000\cellx4000"
            r"\intbl Tea\cell{\i 2.50}\cell\row\pard\page Page two\par}",
            ".config/libreoffice/4/user/basic/Standard/Module1.xba": _MACRO,
        },
        setup="libreoffice --headless --terminate_after_init",
    ),
    "gimp": App(
        "gimp",
        "gimp --no-interface --batch-interpreter=plug-in-script-fu-eval -b {}",
        (_drawing("(gimp-drawable-fill layer 0)"), _drawing("(gimp-image-scale image 64 48)")),
        _drawing("(gimp-drawable-invert layer 0) (gimp-image-rotate image 0)"),
    ),
    "java": App(
        "keytool",
        "keytool -keystore keys -storepass secret {}",
        ("-genkeypair -keyalg EC", "-genkeypair -keyalg RSA"),
        "-importcert -file /etc/ssl/certs/ISRG_Root_X1.pem",
        ready=b"]:",  # the end of a question
    ),
    "scipy": App(
        "scipy-shell",
        "scipy-shell {}",
        ("fit.py", "filter.py"),
        "compare.py",
        {
            "fit.py": "print(optimize.minimize(lambda x: (x - 2) ** 2, 0).x)",
            "filter.py": "print(signal.butter(4, 0.2))",
            "compare.py": "from scipy import io\nprint(stats.ttest_ind([1, 2, 4], [2, 5, 6]))",
        },
    ),
}

_SCIPY_SHELL = """#!/usr/bin/python3
import sys
from scipy import optimize, signal, stats
exec(open(sys.argv[1]).read())
input("work-done")
"""
#: Under ``/usr``. A script is an app of its own, so SciPy's are opened by one program, as an IDE
#: would open them. Like the other three, these two get a desktop entry.
ADDED_FILES = {"bin/scipy-shell": _SCIPY_SHELL} | {
    f"share/applications/{name}.desktop": (
        f"[Desktop Entry]\nType=Application\nName={name}\nExec={name} %f\n"
    )
    for name in ("scipy-shell", "keytool")
}
