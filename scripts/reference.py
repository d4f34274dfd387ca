"""Writes docs/reference.md from the source. A test fails when the two differ.

Signatures and comments are read from the .py files, so both builds give the same page.
"""

import ast
import copy
import functools
import importlib
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import click
import django.conf

from limitgate._config.form import Form
from limitgate._engine import metrics
from limitgate._http.routes import LimitKeywords, RouteLimit

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
MODULES = (
    "",
    "asgi",
    "wsgi",
    "fastapi",
    "flask",
    "django",
    "drf",
    "ninja",
    "testing",
    "prometheus",
)
#: The parts of a policy file, by heading.
FORMS = {
    "Policy fields": "policy.Policy",
    "Settings": "schema.Settings",
    "Fields of `jwt`": "tokens.Jwt",
    "Fields of `refusal`": "refusal.Refusal",
    "Fields of a tier": "policy.Tier",
    "Fields of a price": "prices.Price",
}
#: Users get these, and do not call them.
MADE_BY_LIMITGATE = ("Hold", "PolicyError", "RateLimited")
#: The methods of the classes in these modules are their frameworks' own.
CALLED_BY_FRAMEWORK = ("django", "drf", "ninja", "prometheus")
INTERNAL = ("RateLimited.`verdict`", "RateLimited.`response`")
VARIABLES = [
    ("`LIMITGATE_STORE`", "The [store](stores.md) of every limit whose code names none."),
    ("`LIMITGATE_MODE`", "`enforce`, `shadow` or `off`, for every limit of the process."),
    ("`LIMITGATE_RUNTIME_DIR`", "The directory for shared memory's files."),
    ("`LIMITGATE_BUILD`", "While installing: `compiled` or `interpreted`."),
    ("`LIMITGATE_LISTEN` and so on", "Each option of `limitgate serve`."),
]
INTRODUCTION = """# Reference

Every public name, argument, field and command, with its default. `scripts/reference.py` writes this
page from the source, so make your changes there.
"""

Function = ast.FunctionDef | ast.AsyncFunctionDef


def page() -> str:
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    parts = [*_modules(), *_route_limits(), *_forms(), *_commands()]
    parts += ["## Environment variables", _table(["Variable", "Meaning"], VARIABLES)]
    headings = [each[3:] for each in parts if each.startswith("## ")]
    contents = "\n".join(f"- [{each}](#{_anchor(each)})" for each in headings)
    return "\n\n".join(filter(None, [INTRODUCTION.strip(), contents, *parts])) + "\n"


def _modules() -> Iterator[str]:
    for suffix in MODULES:
        module = importlib.import_module(f"limitgate.{suffix}".rstrip("."))
        yield f"## `{module.__name__}`"
        for name in module.__all__:
            value = getattr(module, name)
            yield f"### `{module.__name__}.{name}`"
            if inspect.isclass(value):
                yield from _class(name, value)
            else:
                yield from _function(name, _definition(value), value.__module__)
            if name == "snapshot":
                about = {f"`{field}`": text for field, _, text in metrics._SERIES}
                yield _table(
                    ["Attribute", "Meaning"], (_attributes(metrics.Snapshot) | about).items()
                )


def _class(name: str, kind: type) -> Iterator[str]:
    about = ast.get_docstring(_definition(kind)) or ""
    if issubclass(kind, Form):
        required = [each for each, field in kind.fields.items() if field.required]
        yield _code(f"{name}({', '.join(required)}, **fields)")
        yield f"{about} It takes the [policy fields](#policy-fields)."
        return
    methods = _methods(kind)
    if issubclass(kind, RouteLimit):
        node, module = methods["__init__"]
        if module == RouteLimit.__module__:
            yield from (_code(f"{name}(rate=None, **options)"), about)
        else:
            yield from _function(name, node, module, about)
        yield "It has the arguments and methods of all [route limits](#route-limits)."
    elif kind.__module__.split(".")[1] in CALLED_BY_FRAMEWORK:
        yield about
    else:
        is_made_by_users = "__init__" in methods and name not in MADE_BY_LIMITGATE
        yield from _function(name, *methods["__init__"], about) if is_made_by_users else [about]
        yield _table(["Attribute", "Meaning"], _attributes(kind).items())
        yield from _members(name, kind)


def _route_limits() -> Iterator[str]:
    yield "## Route limits"
    yield (
        '`rate` is a string such as `"5/minute; 100/day"`, or a function that gives one. Functions '
        "get the framework's request or nothing, and may be async."
    )
    defaults = _defaults(_methods(RouteLimit)["__init__"][0])
    rows = [
        (n, f"`{defaults[n.strip('`')]}`", text) for n, text in _attributes(LimitKeywords).items()
    ]
    yield _table(["Argument", "Default", "Meaning"], rows)
    yield _keywords(*_methods(RouteLimit)["__init__"])
    yield from _members("limit", RouteLimit)


def _members(name: str, kind: type) -> Iterator[str]:
    for member, (node, module) in _methods(kind).items():
        if not member.startswith("_") and not _is_property(node):
            yield f"#### `{name}.{member}`"
            yield from _function(member, node, module)


def _function(name: str, node: Function, module: str, about: str = "") -> Iterator[str]:
    bare = copy.deepcopy(node.args)
    bare.args = [each for each in bare.args if each.arg not in ("self", "cls")]
    for each in ast.walk(bare):
        if isinstance(each, ast.arg):
            each.annotation = None
    returned = ast.unparse(node.returns) if node.returns else "None"
    call = f"{'await ' * isinstance(node, ast.AsyncFunctionDef)}{name}({ast.unparse(bare)})"
    yield _code(call if returned == "None" else f"{call} -> {returned.strip(chr(39))}")
    yield about or ast.get_docstring(node) or ""
    yield _keywords(node, module)


def _keywords(node: Function, module: str) -> str:
    """What a `**options: Unpack[...]` takes, other than a route limit's own arguments."""
    if (rest := node.args.kwarg) is None or not isinstance(rest.annotation, ast.Subscript):
        return ""
    typed = getattr(importlib.import_module(module), ast.unparse(rest.annotation.slice))
    if typed is LimitKeywords:
        return ""
    names, policy = set(typed.__annotations__), _form(FORMS["Policy fields"]).fields
    fields = [each for each in policy if each in names] if "name" in names else []
    groups = {
        "The [policy fields](#policy-fields)": fields,
        "The [settings](#settings)": sorted(names - {*fields, "clock"}),
    }
    lines = [
        f"- {what} {', '.join(f'`{n}`' for n in group)}." for what, group in groups.items() if group
    ]
    lines += ["- `clock`, a function that gives Unix seconds, for tests."] * ("clock" in names)
    wrapped = (textwrap.fill(each, 100, subsequent_indent="  ") for each in lines)
    return f"`**{rest.arg}` are:\n\n" + "\n".join(wrapped)


def _forms() -> Iterator[str]:
    for heading, path in FORMS.items():
        yield f"## {heading}"
        rows = []
        for name, field in _form(path).fields.items():
            schema = field.kind.schema or {}
            choices = schema.get("enum") or schema.get("anyOf", [{}])[-1].get("enum", ())
            where = f" Choose from `{'`, `'.join(choices)}`." if choices else ""
            where += "" if schema else " In Python only."
            rows.append((f"`{name}`", _shown(field), field.about.replace("*", r"\*") + where))
        yield _table(["Field", "Default", "Meaning"], rows)


def _form(path: str) -> Any:
    module, name = path.split(".")
    return getattr(importlib.import_module(f"limitgate._config.{module}"), name)


def _shown(field: Any) -> str:
    if field.required:
        return "required"
    if field.default in (None, (), {}, ""):
        return ""
    is_list = type(field.default) is tuple
    plain = [str(each) for each in field.default] if is_list else field.default
    return f"`{json.dumps(str(plain) if isinstance(plain, tuple) else plain)}`"


def _commands() -> Iterator[str]:
    from limitgate._cli.group import limitgate as cli

    yield "## Commands"
    context = click.Context(cli, info_name="limitgate")
    for name in cli.list_commands(context):
        command = cli.get_command(context, name)
        assert command is not None
        own = click.Context(command, context, info_name=name)
        yield f"### `limitgate {name}`"
        yield _code(" ".join(["limitgate", name, *command.collect_usage_pieces(own)]), "text")
        yield inspect.cleandoc(command.help or "").partition("\n\n")[0]
        options = [each for each in command.params if isinstance(each, click.Option)]
        rows = [_option(each) for each in options if not each.hidden]
        yield _table(["Option", "Default", "Meaning"], rows)


def _option(option: click.Option) -> tuple[str, str, str]:
    choices = "|".join(getattr(option.type, "choices", ()))
    value = (
        "" if option.is_flag else option.metavar or choices or option.type.name.split()[0].upper()
    )
    about, _, described = (option.help or "").removesuffix("]").partition("[default: ")
    has_default = type(option.default) in (str, int, float)
    default = "required" if option.required else f"`{option.default}`" if has_default else described
    return f"`{' '.join([', '.join(option.opts), value]).strip()}`", default, about


# Reading the source.


@functools.cache
def _source(module: str) -> tuple[ast.Module, list[str]]:
    text = (ROOT / "src" / module.replace(".", "/")).with_suffix(".py").read_text()
    return ast.parse(text), text.splitlines()


def _definition(value: Any) -> Any:
    tree, _ = _source(value.__module__)
    return next(each for each in tree.body if getattr(each, "name", None) == value.__name__)


def _methods(kind: type) -> dict[str, tuple[Function, str]]:
    """By name, with the module of each. Those of limitgate's own base classes come first."""
    return {
        node.name: (node, base.__module__)
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("limitgate.")
        for node in _definition(base).body
        if isinstance(node, Function)
    }


def _is_property(node: Function) -> bool:
    return any(ast.unparse(each).endswith("property") for each in node.decorator_list)


def _attributes(kind: type) -> dict[str, str]:
    """A class's public fields and properties, each with the `#:` comment above it."""
    _, lines = _source(kind.__module__)
    found = {}
    for node in ast.walk(_definition(kind)):
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        is_field = isinstance(node, ast.AnnAssign) and node.col_offset == 4
        name = "" if target is None else ast.unparse(target)
        if re.fullmatch(r"(self\.)?[a-z]\w*" if is_field else r"self\.[a-z]\w*", name):
            above = takewhile(lambda line: "#:" in line, reversed(lines[: target.lineno - 1]))
            comment = " ".join(reversed([line.partition("#:")[2] for line in above]))
            found.setdefault(f"`{name.removeprefix('self.')}`", comment)
    for name, (method, _) in _methods(kind).items():
        if _is_property(method) and not name.startswith("_"):
            found[f"`{name}`"] = ast.get_docstring(method) or ""
    return {name: text for name, text in found.items() if f"{kind.__name__}.{name}" not in INTERNAL}


def _defaults(node: Function) -> dict[str, str]:
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return {name.arg: ast.unparse(default) for name, default in pairs if default}


# Markdown.


def _code(text: str, language: str = "py") -> str:
    return f"```{language}\n{textwrap.fill(text, 96, subsequent_indent='    ')}\n```"


def _table(head: list[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [[" ".join(each.split()).replace("|", r"\|") for each in row] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in [head, *cells]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if cells else ""


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


if __name__ == "__main__":
    PAGE.write_text(page())
