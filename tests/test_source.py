"""What the source must never do, as it makes behaviour depend on how a program is written."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "limitgate"

FORBIDDEN = {
    *("dis", "opcode", "co_code", "f_lasti"),  # Disassembling.
    *("f_back", "tb_frame", "stack", "walk_stack", "extract_stack", "getouterframes"),
    *("currentframe", "_current_frames", "f_locals"),
    *("setprofile", "settrace", "monitoring"),
}


def names_in(node):
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [getattr(node, "module", None), *(alias.name for alias in node.names)]
    return []


def is_a_look_beyond_the_caller(node):
    if not (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "_getframe"):
        return False
    return [ast.unparse(each) for each in node.args] != ["1"]


def test_nothing_looks_further_than_at_its_direct_caller():
    files = sorted(SOURCE.rglob("*.py"))
    found = [
        f"{file.relative_to(SOURCE)}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if FORBIDDEN.intersection(names_in(node)) or is_a_look_beyond_the_caller(node)
    ]
    assert files and not found
