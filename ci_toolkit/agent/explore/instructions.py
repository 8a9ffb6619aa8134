"""Reads what an instruction of a running frame is about to do, and to which objects.

Python tells a tool of each instruction, but not of its operands. They lie on the frame's stack.
"""

import _ctypes
import ctypes
import dis
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

monitoring: Any = vars(sys)["monitoring"]  # the host's Python may have none
_WORD, _TAG_BITS = 8, 3
_MEMORY = (ctypes.c_size_t * (1 << 56)).from_address(0)
_object_at = vars(_ctypes)["PyObj_FromPtr"]
EMPTY: Any = object()  # a place on the stack that holds no object
_NAMES = dis.opname
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_")
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_CONVERSIONS = {1: "str", 2: "repr", 3: "ascii"}
_SPECIAL_NAMES = {
    "true_divide": "truediv", "floor_divide": "floordiv", "remainder": "mod", "multiply": "mul",
    "matrix_multiply": "matmul", "subtract": "sub", "power": "pow",
}  # fmt: skip
# From 3.15 on, an iterator on the stack has an index above it.
_INDEX = dis.stack_effect(dis.opmap["GET_ITER"], 0)
# How many objects each takes from the stack, its source, and the special method that it calls.
_FIXED = {
    "BINARY_SUBSCR": (2, "{0}[{1}]", "__getitem__"),
    "BINARY_SLICE": (3, "{0}[{1}:{2}]", "__getitem__"),
    "STORE_SUBSCR": (3, "{0}[{1}] = {2}", "__setitem__"),
    "STORE_SLICE": (4, "{0}[{1}:{2}] = {3}", "__setitem__"),
    "DELETE_SUBSCR": (2, "del {0}[{1}]", "__delitem__"),
    "CONTAINS_OP": (2, "{1} in {0}", "__contains__"),
    "GET_ITER": (1, "iter({0})", "__iter__"),
    "FOR_ITER": (1 + _INDEX, "next({0})", "__next__"),
    "SEND": (2 + _INDEX, "{0}.send({1})", "send"),
    "UNARY_NEGATIVE": (1, "-{0}", "__neg__"),
    "UNARY_INVERT": (1, "~{0}", "__invert__"),
    "TO_BOOL": (1, "bool({0})", "__bool__"),
    "FORMAT_SIMPLE": (1, "format({0})", "__format__"),
    "FORMAT_WITH_SPEC": (2, "format({0}, {1})", "__format__"),
    "BEFORE_WITH": (1, "{0}.__enter__()", "__enter__"),
    **dict.fromkeys(
        ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"), (1, "list({0})", "")
    ),
    **dict.fromkeys(("DICT_UPDATE", "DICT_MERGE"), (1, "dict({0})", "")),
}
_VALUE_FIRST = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "CONTAINS_OP")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_VARYING = ("BINARY_OP", "COMPARE_OP", "CONVERT_VALUE", "LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR")
# The instructions that may run other code.
OPERATIONS = frozenset(dis.opmap[one] for one in (*_FIXED, *_CALLS, *_VARYING) if one in dis.opmap)


class Action(NamedTuple):
    template: str  # source, with {0} and so on for the operands. Empty for a call of the first.
    operands: list[Any]
    member: str = ""  # of the first operand. A setter's ends in `=`.
    keywords: tuple[str, ...] = ()  # of a call's last operands


def _data_of(frame: FrameType) -> int:
    """The place of the interpreter's own frame, to which a link follows that to the caller."""
    return int(_MEMORY[(id(frame) + object.__basicsize__) // _WORD + 1]) // _WORD


def _find_locals(marker: object) -> int:
    data = _data_of(sys._getframe())
    for index in range(8, 16):
        if _MEMORY[data + index] & ~_TAG_BITS == id(marker):
            return index
    raise SystemExit(f"Exploring cannot read the frames of Python {sys.version}.")


_FIRST_LOCAL = _find_locals(object())


def slots(frame: FrameType, start: int, end: int) -> list[Any]:
    """A frame has its variables first, and then its stack."""
    first = _data_of(frame) + _FIRST_LOCAL
    return [
        _object_at(word & ~_TAG_BITS) if word > _TAG_BITS != word & _TAG_BITS else EMPTY
        for word in _MEMORY[first + start : first + end]
    ]


class Layout:
    """How full a function's stack is at each instruction. It is worked out as far as needed."""

    def __init__(self, code: CodeType) -> None:
        self.code, self._raw = code, code.co_code
        variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        handlers = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
        self._waiting = [(one.target, variables + one.depth + 1 + one.lasti) for one in handlers]
        self._waiting.append((0, variables))
        self._ends: dict[int, int] = {}
        self._shapes: dict[int, tuple[int, str, str]] = {}

    def argument(self, offset: int) -> int:
        raw = self._raw
        is_long = offset and raw[offset - 2] == dis.EXTENDED_ARG
        return raw[offset + 1] | (self.argument(offset - 2) << 8 if is_long else 0)

    def following(self, offset: int) -> int:
        offset += 2
        while offset < len(self._raw) and not self._raw[offset]:  # room for caches
            offset += 2
        return offset

    def _end_at(self, wanted: int) -> int:
        while wanted not in self._ends:
            offset, end = self._waiting.pop()
            if offset in self._ends:
                continue
            self._ends[offset] = end
            opcode, argument = self._raw[offset], self.argument(offset)
            name, following, ways = _NAMES[opcode], self.following(offset), []
            if not name.startswith(_ENDS):
                ways.append((following, end + dis.stack_effect(opcode, argument, jump=False)))
            if opcode in dis.hasjrel and name != "END_ASYNC_FOR":
                target = following + 2 * (-argument if "BACKWARD" in name else argument)
                jump = target, end + dis.stack_effect(opcode, argument, jump=True)
                ways.insert(len(ways) if target <= wanted else 0, jump)  # the shorter way first
            self._waiting += ways
        return self._ends[wanted]

    def top(self, frame: FrameType, offset: int, count: int) -> list[Any]:
        """The last objects on the stack, before the instruction runs."""
        end = self._end_at(offset)
        return slots(frame, end - count, end)

    def action(self, frame: FrameType, offset: int) -> Action:
        name, argument = _NAMES[self._raw[offset]], self.argument(offset)
        if name in _CALLS:
            return self._call(frame, offset, name, argument)
        if offset not in self._shapes:
            self._shapes[offset] = _FIXED.get(name) or self._varying(name, argument)
        count, template, member = self._shapes[offset]
        operands = self.top(frame, offset, count)
        if name in _VALUE_FIRST:
            operands.append(operands.pop(0))
        elif name in ("FOR_ITER", "SEND"):
            del operands[1 : 1 + _INDEX]
        return Action(template, operands, member)

    def _varying(self, name: str, argument: int) -> tuple[int, str, str]:
        if name == "COMPARE_OP":
            sign = dis.cmp_op[argument >> 5]
            return 2, f"{{0}} {sign} {{1}}", f"__{_COMPARISONS[sign]}__"
        if name == "CONVERT_VALUE":
            return 1, f"{_CONVERSIONS[argument]}({{0}})", f"__{_CONVERSIONS[argument]}__"
        if name == "BINARY_OP":
            title, sign = vars(dis)["_nb_ops"][argument]
            word = title.lower().removeprefix("nb_").removeprefix("inplace_")
            word = _SPECIAL_NAMES.get(word, word)
            if sign.endswith("="):
                return 2, f"operator.i{word}({{0}}, {{1}})", f"__i{word}__"
            return (
                _FIXED["BINARY_SUBSCR"]
                if sign == "[]"
                else (2, f"{{0}} {sign} {{1}}", f"__{word}__")
            )
        attribute = self.code.co_names[argument >> (name == "LOAD_ATTR")]
        if name == "STORE_ATTR":
            return 2, f"{{0}}.{attribute} = {{1}}", f"{attribute}="
        if name == "DELETE_ATTR":
            return 1, f"del {{0}}.{attribute}", f"{attribute}="
        return 1, f"{{0}}.{attribute}", attribute

    def _call(self, frame: FrameType, offset: int, name: str, argument: int) -> Action:
        keywords: Sequence[str] = ()
        if name == "CALL_FUNCTION_EX":
            count = 1 - dis.stack_effect(self._raw[offset], argument)
            callee, _, packed, named = (*self.top(frame, offset, count), EMPTY)[:4]
            named = {} if named is EMPTY else named
            if type(packed) not in (tuple, list) or not all(map(_is_name, named)):
                return Action("{0}(*{1}, **{2})", [callee, packed, named])
            return Action("", [callee, *packed, *named.values()], keywords=tuple(named))
        operands = self.top(frame, offset, argument + 2 + (name == "CALL_KW"))
        if name == "CALL_KW":
            keywords = operands.pop()
        return Action("", [one for one in operands if one is not EMPTY], keywords=tuple(keywords))


def _is_name(key: object) -> bool:
    return type(key) is str and key.isidentifier()


_layouts: dict[int, Layout] = {}


def layout_of(code: CodeType) -> Layout:
    """By address, since hashing a code object is slow. A layout keeps its code alive."""
    return _layouts.get(id(code)) or _layouts.setdefault(id(code), Layout(code))


def key_of(code: CodeType) -> str:
    """The same in every process."""
    return f"{code.co_filename}:{code.co_firstlineno}:{code.co_qualname}:{len(code.co_code)}"
