"""Prints the operands that instructions.py reads from a frame. Any Python from 3.13 on runs it."""

import importlib.util
import sys

spec = importlib.util.spec_from_file_location("instructions", sys.argv[1])
instructions = importlib.util.module_from_spec(spec)
spec.loader.exec_module(instructions)


class Thing:
    def __init__(self, name):
        self.name, self.left = name, [1]

    def __repr__(self):
        return self.name

    def __call__(self, *arguments, **keywords):
        pass

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()

    __getitem__ = __setitem__ = __contains__ = __add__ = __call__


def subject(one, two):
    for _ in one:
        one[two] = two + one
    yield from two
    one(two, key=one)
    one(*[two])
    return two in one


def show(code, offset):
    if code.co_code[offset] in instructions.OPERATIONS:
        action = instructions.layout_of(code).action(sys._getframe(1), offset)
        print(action.template.format(*action.operands) or (action.operands, action.keywords))


monitoring = sys.monitoring
monitoring.use_tool_id(4, "test")
monitoring.register_callback(4, monitoring.events.INSTRUCTION, show)
monitoring.set_local_events(4, subject.__code__, monitoring.events.INSTRUCTION)
list(subject(Thing("one"), Thing("two")))
