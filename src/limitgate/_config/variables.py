"""Environment variables in the text of a policy file."""

import os
import re
from typing import Any

from limitgate._config.form import Faults, entries, mapping_of
from limitgate._config.quoting import Written, place_of, shown
from limitgate._core.errors import PolicyError

_REFERENCE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*+)(:?[-=?+][^${}]*+)?\}")
# How shells, Kubernetes, Windows and templates name a variable.
_FOREIGN_REFERENCE = re.compile(
    r"\$[A-Z][A-Z0-9_]+|\$\(\w+\)|%[A-Z][A-Z0-9_]+%|\$\{[^{}]+\}|\$?\{\{[^{}]+\}\}"
)


def check_filled_in(value: object) -> None:
    """Refuse a variable's name where a secret belongs, as anyone could guess it."""
    if not isinstance(value, str) or isinstance(value, Written):
        return
    if re.fullmatch(r"\$\{\w+\}", value.strip()):
        raise PolicyError("only a file's variables are filled in; pass os.environ[NAME]")
    if _FOREIGN_REFERENCE.fullmatch(value.strip()):
        raise PolicyError(
            'this looks like a variable, and would not be filled in; in a file, write "${NAME}"'
        )


def expanded(value: Any) -> Any:
    """A parsed document with each `${NAME}` in its values filled in."""
    if isinstance(value, str):
        if "${" not in value or not _REFERENCE.search(value):
            return value
        return Written.of(_REFERENCE.sub(_value_of, value), value)
    if not isinstance(value, list | dict):
        return value
    faults = Faults()
    pairs: list[tuple[Any, Any]] = []
    is_list = isinstance(value, list)
    for name, item in enumerate(value) if is_list else entries(value, ""):
        try:
            pairs.append((name, expanded(item)))
        except PolicyError:
            with faults.at(f"[{name}]" if is_list else place_of(name)):
                raise
    faults.check()
    return [item for _, item in pairs] if is_list else mapping_of(pairs)


def _value_of(reference: re.Match[str]) -> str:
    escape, name, default = reference.groups()
    if escape:
        return reference[0][1:]
    if default:
        raise PolicyError(f"a variable takes no default; write {shown('${' + name + '}')}")
    if not (value := os.environ.get(name, "")).strip():
        raise PolicyError(
            f"the environment variable {name} is unset or empty; set it, "
            f"or write {shown('$' + reference[0])} to mean this very text"
        )
    return value


def allowing_variables(schema: Any) -> Any:
    """A JSON Schema in which text with a variable may stand for any number or constrained text."""
    if isinstance(schema, list):
        return [allowing_variables(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "integer" or "enum" in schema or "pattern" in schema:
        about = {"description": schema["description"]} if "description" in schema else {}
        return {**about, "anyOf": [schema, {"type": "string", "pattern": r"\$\{\w+\}"}]}
    return {name: allowing_variables(each) for name, each in schema.items()}
