"""Neither end passes over a message that it does not understand."""

import asyncio
import json
import math
import os
from unittest.mock import Mock

import pytest

from ci_toolkit.agent.messages import Event, Order, decode, encode
from ci_toolkit.run.model import RunStopped
from ci_toolkit.run.processes.child import Child
from ci_toolkit.sanitizer.description import DEFAULT

RUN = {
    "do": "run",
    "report_again": False,
    "tests": ["a::b[\n\udcff]"],
    "prefix": "p",
    "seed": 0,
    "in_one_thread": False,
    "ranks": [],
}
FINISHED = {
    "event": "finished",
    "id": "a::b",
    "verdict": {"outcome": "passed"},
    **dict.fromkeys(("threaded", "spent", "gil"), False),
}


def line(message):
    return json.dumps(message).encode()


def without(message, name):
    return {key: value for key, value in message.items() if key != name}


NO_MESSAGES = {"text": b"hello", "bytes": b"\xff", "list": b"[]", "deep": b"[" * 5000}
BAD_ORDERS = {
    "unknown": line({"do": "dance"}),
    "untimely": line({"do": "continue", "next_test": None}),
    "field missing": line(without(RUN, "seed")),
    "field unknown": line(RUN | {"warmth": 3}),
    "true for a number": line(RUN | {"seed": True}),
    "wrong item": line(RUN | {"tests": [1]}),
    **NO_MESSAGES,
}
BAD_EVENTS = {
    "unknown": line({"event": "danced"}),
    "an order": line(RUN),
    "field missing": line(without(FINISHED, "gil")),
    "field unknown": line(FINISHED | {"warmth": 3}),
    "unknown outcome": line(FINISHED | {"verdict": {"outcome": "fine"}}),
    "wrong optional field": line(FINISHED | {"verdict": {"outcome": "failed", "message": None}}),
    **NO_MESSAGES,
}
OBEY = """\
from ci_toolkit.agent.messages import Run
host.send({"event": "started", "id": host.receive_or_exit(Run)["tests"][0]})
"""


@pytest.mark.parametrize(("message", "kind"), [(RUN, Order), (FINISHED, Event)])
def test_a_message_is_one_line_and_comes_back_unchanged(message, kind):
    assert encode(message).count(b"\n") == 1
    assert decode(encode(message), kind) == message


def test_the_agent_takes_an_order(as_agent):
    assert as_agent(OBEY, encode(RUN)) == (0, [{"event": "started", "id": RUN["tests"][0]}])


@pytest.mark.parametrize("order", BAD_ORDERS.values(), ids=BAD_ORDERS)
def test_the_agent_gives_up_at_any_other(as_agent, order):
    status, (event,) = as_agent(OBEY, order + b"\n" + encode(RUN))
    assert (status, event["event"], event["detail"]) == (
        1,
        "gave-up",
        order.decode(errors="replace"),
    )
    assert "unknown, malformed or untimely" in event["message"]


@pytest.fixture
def recorder():
    return Mock()


@pytest.fixture
def as_host(recorder):
    """Gives the host's side of a process these bytes, and returns the first event."""

    async def receive(data):
        context = Mock(recorder=recorder, sanitizer=DEFAULT)
        child = Child(context, "w1", None)
        os.write(child._channel.far_ends[1], data)
        try:
            return await child.receive(math.inf)
        finally:
            child._channel.close()

    return lambda data: asyncio.run(receive(data))


def test_the_host_takes_an_event(as_host, recorder):
    assert as_host(encode(FINISHED)) == FINISHED
    recorder.problem.assert_not_called()


@pytest.mark.parametrize("event", BAD_EVENTS.values(), ids=BAD_EVENTS)
def test_any_other_stops_the_run_and_is_a_problem(as_host, recorder, event):
    with pytest.raises(RunStopped):
        as_host(event + b"\n" + encode(FINISHED))
    message, detail = recorder.problem.call_args.args
    assert "unknown, malformed or untimely" in message
    assert detail == event.decode(errors="replace")
