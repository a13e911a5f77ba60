import contextlib

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st
from jeepney import DBusAddress, Endianness, new_signal

from dipecs_collector.desktop.connection import Connection
from dipecs_collector.desktop.dbus_message import Malformed, read_message
from dipecs_spec.protocols.sources import Unavailable

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
variants = st.one_of(
    st.tuples(st.just("s"), texts),
    st.tuples(st.just("y"), st.integers(0, 255)),
    st.tuples(st.just("x"), st.integers(-(2**63), 2**63 - 1)),
    st.tuples(st.just("b"), st.booleans()),
    st.tuples(st.just("(ny)"), st.tuples(st.integers(-9, 9), st.integers(0, 9))),
    st.tuples(st.just("ay"), st.binary()),
    st.tuples(st.just("at"), st.lists(st.integers(0, 9))),
    st.tuples(st.just("a{ss}"), st.dictionaries(texts, texts, max_size=3)),
)


def encode(text, hints, order=Endianness.little):
    signal = new_signal(DBusAddress("/a", interface="a.b"), "C", "sa{sv}i", (text, hints, -1))
    signal.header.endianness = order
    return signal.serialise(serial=1)


def link_to(data):
    stream = trio.testing.MemoryReceiveStream()
    stream.put_data(data)
    stream.put_eof()
    return Connection(stream, "the bus")


@given(texts, st.dictionaries(texts, variants, max_size=6), st.sampled_from(Endianness))
def test_what_jeepney_writes_is_read_back_apart_from_arrays(text, hints, order):
    async def read_twice():
        link = link_to(encode(text, hints, order) * 2)
        return [(await read_message(link)).body for _ in range(2)]

    expected = {key: None if kind[0] == "a" else value for key, (kind, value) in hints.items()}
    assert trio.run(read_twice) == [(text, expected, -1)] * 2


SOUND = encode("text", {"a": ("s", "b"), "c": ("(iay)", (1, b"123")), "d": ("v", ("y", 1))})
damage = st.one_of(st.integers(0, 255), st.sampled_from(b"a(){}vsh"))


@settings(max_examples=400)
@given(st.dictionaries(st.integers(16, len(SOUND) - 1), damage, min_size=1, max_size=4))
def test_damage_inside_a_message_never_reaches_the_next(changes):
    damaged = bytes(changes.get(at, byte) for at, byte in enumerate(SOUND))

    async def read_second():
        link = link_to(damaged + encode("next", {}))
        with contextlib.suppress(Malformed):
            await read_message(link)
        return await read_message(link)

    assert trio.run(read_second).body == ("next", {}, -1)


@given(st.sampled_from([b"", b"l", b"B"]), st.binary(max_size=64))
def test_noise_ends_as_a_passing_fault(start, noise):
    async def read_all():
        link = link_to(start + noise)
        try:
            while True:
                with contextlib.suppress(Malformed):
                    await read_message(link)
        except Unavailable as fault:
            return fault

    assert not trio.run(read_all).lasting
