"""Strict conversion between the types and JSON.

A variant of a union is an object with one key, its class name. Errors name the key that is wrong
and never quote its value, which may be private.
"""

import difflib
import types
import typing
from collections.abc import Callable, Iterable
from enum import Enum, StrEnum
from typing import Annotated, Any, TypeVar, overload

import attrs
import cattrs
import msgspec
from cattrs.cols import list_structure_factory
from cattrs.fns import identity
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from dipecs_spec.decisions.intents import IntentType
from dipecs_spec.fields import OPTIONAL, Owner, Range
from dipecs_spec.json_text import FormatError, encode_json, parse_json
from dipecs_spec.profiles import LaunchProfile

__all__ = ["FormatError", "from_json", "parse_json", "structure", "to_json", "unstructure"]

T = TypeVar("T")
_Reader = Callable[[Any, Any], Any]
_Writer = Callable[[Any], Any]

_PLAIN_TYPES = (str, int, float, types.NoneType)
_INT64 = Range(-(2**63), 2**63 - 1)
_ANY_NUMBER = Range(-1e300, 1e300)


def _variants(kind: Any) -> tuple[type, ...]:
    """The classes of a tagged union, or nothing for any other type."""
    if typing.get_origin(kind) not in (types.UnionType, typing.Union):
        return ()
    members = tuple(arg for arg in typing.get_args(kind) if arg is not types.NoneType)
    return members if len(members) > 1 and all(map(attrs.has, members)) else ()


def _mistyped(expected: str, value: object) -> FormatError:
    return FormatError(f"expected {expected}" + ", not text" * (type(value) is str))


def _choices(names: Iterable[str], given: object) -> str:
    """The names, with the one that ``given`` seems to be a misspelling of."""
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(given[:100].lower(), by_lower, 1) if type(given) is str else []
    return ", ".join(by_lower.values()) + (f" (the nearest is {by_lower[near[0]]})" if near else "")


def _read_exactly(kind: type, expected: str) -> _Reader:
    def read(value: Any, _: Any) -> Any:
        if type(value) is not kind:
            raise _mistyped(expected, value)
        return value

    return read


def _read_number(kind: type, bounds: Range) -> _Reader:
    accepted = (int,) if kind is int else (int, float)
    low, high = bounds.low, bounds.high

    def read(value: Any, _: Any) -> Any:
        if type(value) not in accepted:
            raise _mistyped("a whole number" if kind is int else "a number", value)
        if not low <= value <= high:
            raise FormatError(f"expected a number from {low} to {high}")
        return value

    return read


def _read_enum(value: Any, kind: type[Enum]) -> Enum:
    members = kind._value2member_map_
    if type(value) is not str or value not in members:
        raise FormatError(f"expected one of {_choices(members, value)}")
    return members[value]


def _read_class(kind: type, converter: cattrs.Converter) -> _Reader:
    read_fields: _Reader = make_dict_structure_fn(kind, converter)

    def read(value: Any, _: Any) -> Any:
        if type(value) is not dict:
            raise FormatError("expected an object")
        return read_fields(value, kind)

    return read


def _read_collection(kind: Any, converter: cattrs.Converter) -> _Reader:
    """cattrs alone would take a string or an object for a list."""
    as_list: Any = types.GenericAlias(list, kind.__args__[0])
    read_items = list_structure_factory(as_list, converter)
    collection = kind.__origin__

    def read(value: Any, _: Any) -> Any:
        if type(value) is not list:
            raise FormatError("expected a list")
        return collection(read_items(value, list))

    return read


def _read_variant(kind: Any, converter: cattrs.Converter) -> _Reader:
    readers = {cls.__name__: (cls, converter.get_structure_hook(cls)) for cls in _variants(kind)}
    nullable = types.NoneType in typing.get_args(kind)

    def read(value: Any, _: Any) -> Any:
        if value is None and nullable:
            return None
        name = None
        if type(value) is dict and len(value) == 1:
            [(name, fields)] = value.items()
            if name in readers:
                cls, read_fields = readers[name]
                return read_fields(fields, cls)
        raise FormatError(f"expected an object with one key out of {_choices(readers, name)}")

    return read


def _write_variant(kind: Any, converter: cattrs.Converter) -> _Writer:
    writers = {cls: (cls.__name__, converter.get_unstructure_hook(cls)) for cls in _variants(kind)}

    def write(value: Any) -> Any:
        if value is None:
            return None
        name, write_fields = writers[type(value)]
        return {name: write_fields(value)}

    return write


def _is_plain(kind: Any) -> bool:
    """Whether its values are JSON data as they stand."""
    origin = typing.get_origin(kind)
    if origin is Annotated:
        return _is_plain(kind.__origin__)
    if origin in (types.UnionType, typing.Union):
        return all(map(_is_plain, kind.__args__))
    return kind is None or (
        origin is None and isinstance(kind, type) and issubclass(kind, _PLAIN_TYPES)
    )


def _write_collection(kind: Any, converter: cattrs.Converter) -> _Writer:
    if _is_plain(kind.__args__[0]):
        return sorted if kind.__origin__ is frozenset else list
    write = converter.get_unstructure_hook(kind.__args__[0])
    return lambda items: list(map(write, items))


def _write_class(kind: type, converter: cattrs.Converter) -> _Writer:
    omitted: dict[str, Any] = {
        field.name: override(omit_if_default=True)
        for field in attrs.fields(kind)
        if field.metadata == OPTIONAL
    }
    return make_dict_unstructure_fn(kind, converter, _cattrs_include_init_false=True, **omitted)


_INTENT_TYPES = {cls.__name__: cls for cls in _variants(IntentType)}


def _read_intent_type(value: Any, _: Any) -> Any:
    """These variants hold a bare value: ``"Idle"``, ``{"OpenApp": "kate"}``."""
    if value == "Idle":
        return _INTENT_TYPES["Idle"]()
    if type(value) is dict and len(value) == 1:
        [(name, held)] = value.items()
        if name in _INTENT_TYPES and name != "Idle":
            cls = _INTENT_TYPES[name]
            return cls(_converter.structure(held, attrs.fields(cls)[0].type))
    raise FormatError(f"expected one of {', '.join(_INTENT_TYPES)}")


def _write_intent_type(value: Any) -> Any:
    held = value.__match_args__
    return {type(value).__name__: getattr(value, held[0])} if held else "Idle"


def _read_profile(value: Any, _: Any) -> LaunchProfile:
    """A profile has thousands of parts and is read as its app starts, so this is done in C."""
    try:
        return msgspec.convert(value, LaunchProfile)
    except msgspec.ValidationError:
        raise FormatError("expected a launch profile") from None


def _is_bounded(kind: Any) -> bool:
    return typing.get_origin(kind) is Annotated and isinstance(kind.__metadata__[0], Range)


def _is_collection(kind: Any) -> bool:
    origin = typing.get_origin(kind)
    return origin in (list, frozenset) or (origin is tuple and kind.__args__[-1] is ...)


def _make_converter() -> cattrs.Converter:
    converter = cattrs.Converter(unstruct_collection_overrides={frozenset: sorted, tuple: list})
    converter.register_structure_hook(str, _read_exactly(str, "a string"))
    converter.register_structure_hook(bool, _read_exactly(bool, "true or false"))
    converter.register_structure_hook(int, _read_number(int, _INT64))
    converter.register_structure_hook(float, _read_number(float, _ANY_NUMBER))
    converter.register_structure_hook(Owner, lambda value, _: value)
    converter.register_structure_hook_func(lambda kind: kind is None, lambda *_: None)
    converter.register_structure_hook(Enum, _read_enum)
    converter.register_structure_hook(StrEnum, _read_enum)  # or the hook of str would take it
    converter.register_structure_hook_factory(_is_collection, _read_collection)
    converter.register_structure_hook_factory(
        _is_bounded, lambda kind: _read_number(kind.__origin__, kind.__metadata__[0])
    )
    converter.register_structure_hook_factory(attrs.has, _read_class)
    converter.register_structure_hook_factory(lambda kind: bool(_variants(kind)), _read_variant)
    converter.register_structure_hook_func(lambda kind: kind == IntentType, _read_intent_type)
    converter.register_structure_hook_func(lambda kind: kind is LaunchProfile, _read_profile)
    # cattrs leaves out the call for a field whose hook is ``identity``.
    converter.register_unstructure_hook_func(_is_plain, identity)
    converter.register_unstructure_hook_factory(_is_collection, _write_collection)
    converter.register_unstructure_hook_factory(attrs.has, _write_class)
    converter.register_unstructure_hook_factory(lambda kind: bool(_variants(kind)), _write_variant)
    converter.register_unstructure_hook_func(lambda kind: kind == IntentType, _write_intent_type)
    return converter


_converter = _make_converter()


def _describe(error: BaseException, _: type | None) -> str:
    if isinstance(error, FormatError):
        return str(error)
    return "a required key is missing" if isinstance(error, KeyError) else "invalid value"


@overload
def structure(data: object, kind: type[T]) -> T: ...
@overload
def structure(data: object, kind: Any) -> Any: ...
def structure(data: object, kind: Any) -> Any:
    """Build a ``kind`` from parsed JSON. Nothing is coerced: ``1.0`` is no integer."""
    try:
        return _converter.structure(data, kind)
    except (cattrs.BaseValidationError, FormatError) as error:
        problems = cattrs.transform_error(error, format_exception=_describe)
    # Raised out here, so that it carries no context that holds the data.
    raise FormatError("; ".join(problems[:3]).replace(" @ $.", " at ").replace(" @ $", ""))


def unstructure(value: object, kind: Any = None) -> Any:
    """Plain data for JSON. A union's variant gets its tag when ``kind`` names the union."""
    return _converter.unstructure(value, kind)


def to_json(value: object, kind: Any = None) -> str:
    """One line of compact ASCII JSON."""
    return encode_json(_converter.unstructure(value, kind))


@overload
def from_json(text: str | bytes, kind: type[T]) -> T: ...
@overload
def from_json(text: str | bytes, kind: Any) -> Any: ...
def from_json(text: str | bytes, kind: Any) -> Any:
    """Raises ``FormatError`` for anything but a valid ``kind``."""
    return structure(parse_json(text), kind)
