"""What a frame is doing, read from its bytecode. A deploy may have replaced its source."""

import bisect
import collections
import dis
import functools
import itertools
from types import CodeType, FrameType

_STATEMENT_ENDS = ("STORE_", "POP_", "RETURN_")
_HAS_NAME = {*dis.hasname, *dis.haslocal, *dis.hasfree}


def statement_at(frame: FrameType) -> str:
    """Text for the call that a frame is making, which holds no line number."""
    ends, calls = _calls_in(frame.f_code)
    index = bisect.bisect_right(ends, frame.f_lasti)
    return calls[index] if index < len(calls) else ""


@functools.lru_cache(256)
def _calls_in(code: CodeType) -> tuple[list[int], list[str]]:
    """Where each call ends in the bytecode, and the names that its statement mentions.

    Calls with the same names are numbered.
    """
    instructions = list(dis.get_instructions(code))
    ends: list[int] = []
    calls: list[str] = []
    names: list[str] = []
    seen: collections.Counter[str] = collections.Counter()
    for instruction, following in itertools.pairwise(instructions):
        if instruction.opcode in _HAS_NAME:
            names.append(str(instruction.argval))
        if instruction.opname.startswith("CALL"):
            ends.append(following.offset)
        if instruction.opname.startswith(_STATEMENT_ENDS) or following is instructions[-1]:
            statement, names = " ".join(names), []
            while len(calls) < len(ends):
                seen[statement] += 1
                calls.append(f"{statement} {seen[statement]}")
    return ends, calls


def loop_values(frame: FrameType) -> list[object]:
    """The present values of the variables of each `for` that a frame is in."""
    loops = [names for start, end, names in _loops_in(frame.f_code) if start < frame.f_lasti < end]
    variables = {**frame.f_globals, **frame.f_locals} if loops else {}
    return [variables.get(name) for names in loops for name in names]


@functools.lru_cache(256)
def _loops_in(code: CodeType) -> list[tuple[int, int, list[str]]]:
    """Where each `for` starts and ends, and its variables."""
    instructions, loops = list(dis.get_instructions(code)), []
    for position, instruction in enumerate(instructions):
        if instruction.opname == "FOR_ITER":
            names: list[str] = []
            for each in instructions[position + 1 :]:
                # From Python 3.13 on, one instruction may store two names, or store and load.
                if each.opname.startswith("STORE_"):
                    both = each.argval if isinstance(each.argval, tuple) else (each.argval,)
                    names += both[: each.opname.count("STORE_")]
                if "LOAD_" in each.opname:
                    break
            loops.append((instruction.offset, instruction.argval, names))
    return loops
