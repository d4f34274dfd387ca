"""Reading policy files, in JSON or TOML."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from limitgate._config.form import Schema, entries, mapping_of, spelled
from limitgate._config.quoting import shown
from limitgate._config.schema import Settings
from limitgate._config.tokens import anchor_paths
from limitgate._config.variables import allowing_variables, expanded
from limitgate._core.errors import Fault, PolicyError

MAX_FILE_BYTES = 8 << 20

# tomllib takes time and memory quadratic in the length of a dotted key.
_LONG_DOTTED_KEY = re.compile(
    rb"""(?m)(?:^[ \t\[]*+|[{,][ \t]*+)(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}"""
)


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            document = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read {path}: {error.strerror}") from None
    if len(document) > MAX_FILE_BYTES:
        raise PolicyError(f"{path} is too large; keep a policy file to {MAX_FILE_BYTES >> 20} MiB")
    return document


def load(path: str, overrides: Mapping[str, object] | None = None) -> Settings:
    return parse(read_file(path), path, overrides)


def parse(document: bytes, path: str, overrides: Mapping[str, object] | None = None) -> Settings:
    """The settings in the text of the file at `path`, whose ending picks the syntax."""
    syntax = "TOML" if path.lower().endswith(".toml") else "JSON"
    try:
        written = _toml(document) if syntax == "TOML" else _json(document)
        pairs = [pair for pair in entries(written, Settings.example) if pair[0] != "$schema"]
        fields = expanded(mapping_of(pairs))
    except PolicyError:
        raise
    except RecursionError:
        raise PolicyError(f"{path} is nested too deeply; policies need six levels") from None
    except UnicodeDecodeError as error:
        raise PolicyError(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        if path.lower().endswith((".yaml", ".yml")):
            raise PolicyError(f"{path} seems to be YAML; write JSON, or a .toml file") from None
        raise PolicyError(f"{path} is not valid JSON: {error}{_json_hint(error)}") from None
    except ValueError as error:
        raise PolicyError(f"{path} is not valid {syntax}: {error}") from None
    for name, section in fields.items():
        if spelled(name) == "jwt":
            anchor_paths(section, os.path.dirname(os.path.abspath(path)))
    try:
        return Settings.read(fields, overrides)
    except PolicyError as error:
        if syntax == "JSON":
            raise
        raise PolicyError(map(_for_toml, error.faults)) from None


def _for_toml(fault: Fault) -> Fault:
    """In TOML a line belongs to the last heading above it, and brackets make lists."""
    table, _, name = fault.place.rpartition(".")
    is_unknown = fault.problem.startswith(("unknown field", f"{shown(name)} is not a key"))
    if table and is_unknown and spelled(name) in map(spelled, Settings.fields):
        return Fault(fault.place, "this is a setting; move it above the file's first [heading]")
    if fault.place == "policies" and fault.problem.startswith("this is not a list"):
        return Fault(fault.place, "this is not a list; begin each policy with [[policies]]")
    return fault


def _json(document: bytes) -> Any:
    return json.loads(document, object_pairs_hook=mapping_of)


def _json_hint(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 1]
    if found in ("/", "#") or (before == "," and found in ("]", "}")):
        return ". JSON allows no comment and no trailing comma; a .toml file does"
    return f", at {shown(found)}" if found else ", where the file ends"


def _toml(document: bytes) -> Any:
    import tomllib

    if _LONG_DOTTED_KEY.search(document):
        raise RecursionError
    return tomllib.loads(document.decode("utf-8-sig"))


def file_schema() -> Schema:
    """The JSON Schema of a policy file."""
    schema: Schema = allowing_variables(Settings.schema())
    schema["properties"]["$schema"] = {"type": "string"}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "limitgate policy file", **schema}
