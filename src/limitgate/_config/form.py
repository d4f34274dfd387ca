"""Frozen dataclasses whose fields check themselves, and report every fault at once.

A field is declared once. Its parser, default, JSON Schema and Python types all come from that
declaration.
"""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, dataclass_transform

from limitgate._config.quoting import Written, place_of, shown, suggestion, text_of
from limitgate._core.errors import Fault, PolicyError

Given = TypeVar("Given")
Value = TypeVar("Value")
Schema = dict[str, Any]

MAX_FAULTS = 200


class _Repeating(dict[str, Any]):
    """An object in which a name is repeated, and which remembers that."""

    written: list[tuple[str, Any]]


def mapping_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        mapping = _Repeating(mapping)
        mapping.written = pairs
    return mapping


def entries(mapping: object, example: str) -> list[tuple[Any, Any]]:
    """The pairs of a mapping as they were written, repeats included."""
    if not isinstance(mapping, Mapping):
        raise PolicyError(f"this is not an object; write it like {example}")
    return mapping.written if isinstance(mapping, _Repeating) else list(mapping.items())


def spelled(name: object) -> str:
    """A name without the differences that typing makes: case, spaces, hyphens, underscores."""
    return "".join(text_of(name).casefold().replace("-", " ").replace("_", " ").split())


class Faults(list[Fault]):
    """Collects the faults of a container's parts, and gives up once there are too many to read."""

    def add(self, place: str, problem: str) -> None:
        self.append(Fault(place, problem))
        self._check_count()

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except PolicyError as error:
            self.extend(fault.inside(place) for fault in error.faults)
            self._check_count()

    def check(self) -> None:
        if self:
            raise PolicyError(self)

    def _check_count(self) -> None:
        if len(self) > MAX_FAULTS:
            raise PolicyError(
                [*self[:MAX_FAULTS], Fault("", "and more; fix these first")]
            ) from None


class Kind(Generic[Value]):
    """A kind of value: how to read it, and how a file may spell it."""

    def __init__(self, read: Callable[[Any], Value], schema: Schema | None) -> None:
        self._read = read
        self.schema = schema

    def read(self, value: Any) -> Value:
        try:
            return self._read(value)
        except PolicyError as error:
            if isinstance(value, Written) and _reveals(str(error), value):
                problem = "is not valid here once it is filled in; check the variable's value"
                raise PolicyError(f"{shown(value)} {problem}") from None
            raise


def _reveals(message: str, value: Written) -> bool:
    """Whether a message, such as one that advises a correction, has a word from a variable."""
    said, held, written = (
        set(re.findall(r"[^\W_]+", each.casefold())) for each in (message, value, value.written)
    )
    return not said.isdisjoint(held - written)


def kind(**schema: Any) -> Callable[[Callable[[Any], Value]], Kind[Value]]:
    """Make a parser into a `Kind`. One without a schema exists in Python only."""
    return lambda read: Kind(read, schema or None)


class Field(Generic[Given, Value]):
    """A field that accepts `Given` and holds `Value`."""

    def __init__(self, kind: Kind[Any], about: str, *, default: Any = Parameter.empty) -> None:
        self.kind = kind
        self.about = about
        self.default = default
        self.required = default is Parameter.empty

    def for_dataclass(self) -> Any:
        if self.default == {}:
            return dataclasses.field(default_factory=dict)
        return dataclasses.field() if self.required else dataclasses.field(default=self.default)

    if TYPE_CHECKING:

        def __get__(self, form: object, owner: type) -> Value: ...
        def __set__(self, form: object, value: Given) -> None: ...


@dataclass_transform(field_specifiers=(Field,), frozen_default=True)
class Form:
    """A record of `Field`s. `None` stands for a field that is left out."""

    fields: ClassVar[dict[str, Field[Any, Any]]]
    example: ClassVar[str]
    holds_secrets: ClassVar[bool] = False
    __signature__: ClassVar[Signature]

    def __init_subclass__(cls) -> None:
        cls.fields = {name: item for name, item in vars(cls).items() if isinstance(item, Field)}
        parameters = []
        for name, field in cls.fields.items():
            setattr(cls, name, field.for_dataclass())
            parameter = Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=field.default)
            parameters.append(parameter)
        cls.__signature__ = Signature(parameters)
        # A generated __init__ would stop at the first fault.
        dataclasses.dataclass(frozen=True, init=False, repr=False)(cls)

    def __init__(self, *values: object, **named: object) -> None:
        names = list(self.fields)[: len(values)]
        self._fill([*zip(names, values, strict=True), *named.items()], {})

    @classmethod
    def read(cls, written: object, overrides: Mapping[str, object] | None = None) -> Self:
        """Make one from a mapping, such as a file holds."""
        if isinstance(written, cls):
            return written
        form = cls.__new__(cls)
        form._fill(entries(written, cls.example), overrides or {})
        return form

    @classmethod
    def schema(cls) -> Schema:
        """The JSON Schema of this record in a file."""
        return {
            "type": "object",
            "properties": {
                name: {"description": field.about, **field.kind.schema}
                for name, field in cls.fields.items()
                if field.kind.schema
            },
            "required": [name for name, field in cls.fields.items() if field.required],
            "additionalProperties": False,
        }

    def changed(self, **valid: object) -> Self:
        """A copy with other values, which are taken as already checked."""
        form = type(self).__new__(type(self))
        vars(form).update(vars(self), **valid)
        return form

    def needs(self, name: str, given: Mapping[str, Any]) -> bool:
        """Whether the other fields make one that has a default required."""
        return False

    def __repr__(self) -> str:
        given = [(k, v) for k, v in vars(self).items() if v != self.fields[k].default]
        fields = ", ".join(f"{name}={value!r}" for name, value in given)
        return f"{type(self).__name__}({'...' if self.holds_secrets else fields})"

    def cross_check(self, faults: Faults) -> None:
        """Report valid fields that contradict each other. Invalid ones hold `None` here."""

    def unknown(self, name: object) -> str:
        """The problem with a name that is none of the fields."""
        return f"unknown field; {suggestion(name, self.fields)}"

    def _fill(self, written: list[tuple[Any, Any]], overrides: Mapping[str, object]) -> None:
        faults = Faults()
        given = self._by_field(written, faults) | self._by_field(overrides.items(), faults)
        values = vars(self)
        for name, field in self.fields.items():
            # A list that was left out is held as (), which must mean the same when passed back.
            if name in given and not given[name] == field.default == ():
                values[name] = None
                with faults.at(name):
                    values[name] = field.kind.read(given[name])
            elif not (field.required or self.needs(name, given)):
                values[name] = copy.copy(field.default)
            else:
                values[name] = None
                faults.add(name, f"this field is missing; write it as in {self.example}")
        self.cross_check(faults)
        faults.check()

    def _by_field(self, written: Iterable[tuple[Any, Any]], faults: Faults) -> dict[str, Any]:
        names = {spelled(name): name for name in self.fields}
        given: dict[str, Any] = {}
        for typed, value in written:
            name = names.get(spelled(typed))
            if name is None:
                faults.add(place_of(typed), self.unknown(typed))
            elif name in given:
                faults.add(name, "this field is given twice; keep one")
            else:
                given[name] = value
        return {name: value for name, value in given.items() if value is not None}
