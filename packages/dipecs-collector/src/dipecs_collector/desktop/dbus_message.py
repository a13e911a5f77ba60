"""Reading a D-Bus message in bounded memory and time.

A message may be 128 MiB long, and a notification carries its picture as raw pixels. jeepney's
parser buffers a message whole and builds every value in it. This one passes over arrays as they
arrive, apart from the dictionaries among a message's arguments.
"""

import struct
from typing import Any

import attrs
from jeepney import low_level as wire
from jeepney.low_level import HeaderFields

from dipecs_collector.desktop.connection import Connection

MAX_TEXT_BYTES = 16 * 1024
MAX_VALUES = 1024
_MAX_DEPTH = 16
_MAX_MESSAGE_BYTES = 2**27
_BYTE_ORDERS = {ord("l"): "<", ord("B"): ">"}


class Malformed(Exception):
    """This message is of no use, but the next can be read."""


@attrs.frozen(kw_only=True)
class Message:
    """In ``body``, a variant is its value, text is cut short, and a skipped array is None."""

    serial: int
    reply_to: int | None
    sender: str
    destination: str
    path: str
    interface: str
    member: str
    error: str
    signature: str
    body: tuple[Any, ...] = attrs.field(repr=False)


async def read_message(connection: Connection) -> Message:
    start = connection.position
    head = await connection.read(16)
    order = _BYTE_ORDERS.get(head[0])
    if order is None:
        raise connection.failure("does not speak D-Bus")
    body_bytes, serial, field_bytes = struct.unpack_from(order + "III", head, 4)
    size = 16 + field_bytes + -field_bytes % 8 + body_bytes
    if size > _MAX_MESSAGE_BYTES:
        raise connection.failure("does not speak D-Bus")

    values = _Values(connection, order, start, size)
    try:
        fields = await values.entries(_type("{yv}"), field_bytes)

        def text(field: HeaderFields) -> str:
            return str(fields.get(field, ""))

        signature = text(HeaderFields.signature)
        await values.align(8)
        body = [await values.read(kind, 0) for kind in _type(f"({signature})").fields]
    except Malformed:
        await connection.skip(start + size - connection.position)
        raise
    await connection.skip(start + size - connection.position)
    return Message(
        serial=serial,
        reply_to=fields.get(HeaderFields.reply_serial),
        sender=text(HeaderFields.sender),
        destination=text(HeaderFields.destination),
        path=text(HeaderFields.path),
        interface=text(HeaderFields.interface),
        member=text(HeaderFields.member),
        error=text(HeaderFields.error_name),
        signature=signature,
        body=tuple(body),
    )


def _type(signature: str) -> Any:
    if len(signature) > 257:
        raise Malformed
    try:
        return wire.parse_signature(list(signature))
    except (LookupError, TypeError, ValueError):
        raise Malformed from None


class _Values:
    def __init__(self, connection: Connection, order: str, start: int, size: int) -> None:
        self._connection = connection
        self._order = order
        self._start = start
        self._end = start + size
        self._allowance = MAX_VALUES

    async def read(self, kind: Any, depth: int) -> Any:
        self._allowance -= 1
        if self._allowance < 0 or depth > _MAX_DEPTH:
            raise Malformed
        await self.align(kind.alignment)
        if isinstance(kind, wire.FixedType):
            data = await self._connection.read(self._within(kind.size))
            return struct.unpack(self._order + kind.struct_code, data)[0]
        if isinstance(kind, wire.StringType):
            size = self._within(await self.read(kind.length_type, depth) + 1) - 1
            data = await self._connection.read(min(size, MAX_TEXT_BYTES))
            await self._connection.skip(size + 1 - len(data))
            return data.decode(errors="ignore")  # the cut may split a character
        if isinstance(kind, wire.Variant):
            return await self.read(_type(await self.read(_type("g"), depth)), depth + 1)
        if isinstance(kind, wire.Struct):
            return tuple([await self.read(field, depth + 1) for field in kind.fields])
        size = await self.read(kind.length_type, depth)
        await self.align(kind.elt_type.alignment)
        if depth == 0 and isinstance(kind.elt_type, wire.DictEntry):
            return await self.entries(kind.elt_type, size)
        await self._connection.skip(self._within(size))
        return None

    async def entries(self, kind: Any, size: int) -> dict[Any, Any]:
        end = self._connection.position + self._within(size)
        entries = []
        while self._connection.position < end:
            entries.append(await self.read(kind, 0))
        return dict(entries)

    async def align(self, step: int) -> None:
        await self._connection.skip(self._within((self._start - self._connection.position) % step))

    def _within(self, size: int) -> int:
        if self._connection.position + size > self._end:
            raise Malformed
        return size
