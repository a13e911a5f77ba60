"""Run commands on one phone through the ``adb`` program."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import AsyncIterator, Sequence

import trio

from dipecs_spec.host.android import Output, PhoneGone

#: Long enough to read a large app from slow storage.
COMMAND_SECS = 60
MAX_OUTPUT_BYTES = 8 << 20
INSTALL_ADB = "install adb (Debian: apt install adb), and put it on PATH"

_OWN_ERROR = re.compile(
    rb"^(adb|error): (error: )?(device .*not found|device (offline|unauthorized|still)|no devices"
    rb"|closed|protocol fault|failed to|cannot connect|insufficient perm)",
    re.MULTILINE,
)
_UNPLUGGED = "plug it in, and turn on USB debugging in its developer options"
_STATES = {
    "unauthorized": "the phone has not authorized this computer; unlock it, and accept the prompt"
    " about USB debugging",
    "offline": "the phone is offline; plug it in again, or run `adb reconnect offline`",
    "no permissions": "this user may not open the phone's USB port; install Android's udev rules"
    " and join the group plugdev",
}


def choose_device(listing: str, wanted: str | None) -> str:
    """The serial to use, from what ``adb devices`` printed. Raises ``PhoneGone``."""
    states = dict(re.findall(r"^([^\t\n]+)\t(no permissions|\w+)", listing, re.MULTILINE))
    attached = ", ".join(states)
    if wanted is None:
        if not states:
            raise PhoneGone(f"no phone is attached; {_UNPLUGGED}")
        if len(states) > 1:
            raise PhoneGone(f"more than one device is attached ({attached}); give --adb SERIAL")
        [wanted] = states
    if wanted not in states:
        others = f" (attached: {attached})" if states else ""
        advice = f"run `adb connect {wanted}`" if re.search(r":\d+$", wanted) else _UNPLUGGED
        raise PhoneGone(f"the phone {wanted} is not attached{others}; {advice}")
    if (state := states[wanted]) != "device":
        raise PhoneGone(
            _STATES.get(state, f"the phone is not ready ({state}); start Android on it")
        )
    return wanted


class Adb:
    """A ``Shell``. With no ``serial``, the phone is ANDROID_SERIAL, or else the only one."""

    def __init__(self, serial: str | None) -> None:
        self._wanted = serial or os.environ.get("ANDROID_SERIAL") or None
        self._serial: str | None = None
        #: The phone's own serial number, which stays the same over USB and at any address.
        self.identity: str | None = None

    async def connect(self) -> str:
        """Find the phone and return its serial number. Later calls accept no other phone."""
        self._serial = None
        listing = await _run(["devices"])
        if listing.status:
            raise PhoneGone("the adb server does not start; see what `adb devices` says")
        text = listing.text
        is_listed = self.identity and f"\n{self.identity}\t" in text
        serial = choose_device(text, self._wanted or (self.identity if is_listed else None))
        own = (await _run(["-s", serial, "shell", "getprop ro.serialno"])).text.strip()
        identity = own if re.fullmatch(r"[\w.:-]{1,64}", own) and own != "unknown" else serial
        if self.identity not in (None, identity):
            raise PhoneGone(
                f"another phone is attached; plug in {self.identity} or restart dipecsd"
            )
        self._serial, self.identity = serial, identity
        return identity

    def disconnect(self) -> None:
        self._serial = None

    async def __call__(self, command: str, /) -> Output:
        return await _run(self._shell(command))

    def follow(self, *words: str) -> contextlib.AbstractAsyncContextManager[trio.abc.ReceiveStream]:
        """The output of a command that runs until the phone goes."""
        return _output_of(self._shell(shlex.join(words)))

    def changes(self) -> contextlib.AbstractAsyncContextManager[trio.abc.ReceiveStream]:
        """Stream ``adb track-devices``, which prints at once and whenever a device changes."""
        return _output_of(["track-devices"])

    def _shell(self, command: str) -> list[str]:
        if self._serial is None:
            raise PhoneGone("the phone is not connected; `dipecs status` says why")
        return ["-s", self._serial, "shell", command]


@contextlib.asynccontextmanager
async def _process(arguments: Sequence[str], stderr: int) -> AsyncIterator[trio.Process]:
    try:
        process = await trio.lowlevel.open_process(
            ["adb", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
        )
    except OSError as error:
        raise PhoneGone(f"adb cannot be run ({error.strerror}); {INSTALL_ADB}") from None
    try:
        yield process
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            assert process.stdout
            await process.stdout.aclose()


@contextlib.asynccontextmanager
async def _output_of(arguments: Sequence[str]) -> AsyncIterator[trio.abc.ReceiveStream]:
    async with _process(arguments, subprocess.DEVNULL) as process:
        assert process.stdout
        yield process.stdout


async def _run(arguments: Sequence[str]) -> Output:
    output = bytearray()
    with trio.move_on_after(COMMAND_SECS):
        async with _process(arguments, subprocess.STDOUT) as process:
            assert process.stdout
            async for chunk in process.stdout:
                output += chunk[: MAX_OUTPUT_BYTES - len(output)]
            status = await process.wait()
        # adb ends with 255 when the connection breaks, and so does a refused `am` command.
        if status and (_OWN_ERROR.search(output) or (status == 255 and not output)):
            raise PhoneGone("the connection to the phone broke; plug it in again")
        return Output(status, output.decode(errors="replace").replace("\r\n", "\n"))
    raise PhoneGone(f"the phone did not answer within {COMMAND_SECS} s; plug it in again")
