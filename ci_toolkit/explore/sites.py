"""A call as source, and the place at which it can be tried: in a test, or after a few lines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ci_toolkit.agent.explore_messages import Arrived, Mode, Operand, Spot, Thing
from ci_toolkit.events import PythonFrame, Sharing
from ci_toolkit.explore.lab import Answer, Try, trial
from ci_toolkit.run.catalog import Catalog
from ci_toolkit.run.model import Case

SUBJECT = "\0"  # in a sample, where its object goes. No source holds one.
# No program makes or unmakes an object while another thread uses it.
_NOT_ON_A_SHARED_OBJECT = ("__init__", "__new__", "__setstate__", "__del__")


@dataclass(frozen=True, order=True)
class Call:
    text: str
    name: str = ""  # in the project's terms. Empty if the call reaches it through other code.
    uses: tuple[str, ...] = ()  # the names of its operands that could change
    receiver: str = ""  # the one of them whose method or operator this is
    modules: tuple[str, ...] = ()
    is_private: bool = False
    takes_lock: bool = False
    label: str = field(default="", compare=False)  # for one that has no name
    place: PythonFrame | None = field(default=None, compare=False)
    test: str = field(default="", compare=False)  # that made it

    def on(self, subject: str, instead_of: str = SUBJECT) -> "Call":
        return replace(
            self,
            text=self.text.replace(instead_of, subject),
            uses=tuple(subject if one == instead_of else one for one in self.uses),
            receiver=subject if self.receiver == instead_of else self.receiver,
        )


class Origin(NamedTuple):
    case: Case
    spot: Spot


@dataclass(frozen=True)
class Site:
    call: Call
    things: Mapping[str, Thing]  # by name: the call's operands, and what they point to
    setup: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    origin: Origin | None = None  # of a live one
    key: str = ""  # of the function or member that it calls directly
    is_nested: bool = False  # in a callback, whose objects may be lent for that call alone
    is_first: bool = True  # among the first few of its operation
    enters_project: bool = False  # it was seen to reach one of the project's operations
    points: int = 0  # at which its native code could be stopped

    def kind_of(self, name: str) -> str:
        return self.things[name]["kinds"][0]

    @property
    def objects(self) -> list[str]:
        """The names of the project's, the receiver first."""
        names = dict.fromkeys((self.call.receiver, *self.call.uses, *self.things))
        return [
            one for one in names if one in self.things and self.things[one]["sort"] == "project"
        ]

    @property
    def is_walk(self) -> bool:
        return self.call.name.endswith(".__next__")

    @property
    def subject(self) -> str:
        """The type or module that its explored cases are named after."""
        if self.key:
            return self.key.rpartition(".")[0]
        return self.kind_of(self.objects[0]) if self.objects else "tests"

    def sharing(self, first: Call, second: Call) -> Sharing:
        if not (first.uses and second.uses):
            return "nothing"
        common = [one for one in first.uses if one in second.uses]
        if not common:  # one's object points to the other's, unless each was made apart
            is_apart = any(one not in self.things for one in (*first.uses, *second.uses))
            if is_apart:
                return "nothing"
            return "object" if second.receiver in self.objects else "argument"
        is_own = (one in self.objects or self.things[one]["is_iterator"] for one in common)
        is_receiver = first.receiver in common and second.receiver in common
        is_unnamed = not first.name and not first.receiver and any(is_own)
        return "object" if is_receiver or is_unnamed else "argument"

    async def run(
        self,
        run: Try,
        mode: Mode,
        *threads: Sequence[Call],
        stops: Sequence[Spot] = (),
        subjects: Iterable[str] | None = None,
    ) -> Answer:
        modules = (*self.modules, *(m for calls in threads for one in calls for m in one.modules))
        texts = ([one.text for one in calls] for calls in threads)
        if subjects is None:
            subjects = (one for one in self.things if one != self.call.receiver)
        return await run(
            trial(
                mode,
                *texts,
                setup=self.setup,
                modules=modules,
                subjects=list(subjects),
                stops=stops,
            )
        )


def _bracketed(text: str) -> str:
    return f"({text})" if text.startswith(("lambda", "-")) or text[0].isdigit() else text


def filled(template: str, texts: Sequence[str]) -> str:
    return template.format(_bracketed(texts[0]), *texts[1:]) if texts else ""


def live_site(arrived: Arrived, origin: Origin, catalog: Catalog, *, takes_lock: bool) -> Site:
    operands, key, template = arrived["operands"], arrived["callee"], arrived["template"]
    is_function = template.startswith("{0}(") and not key.endswith(".__call__")
    own = operands[is_function:]
    uses = tuple(dict.fromkeys(one["name"] for one in own if one["sort"] != "value"))
    call = Call(
        filled(template, [one["name"] for one in operands]),
        catalog.name(key) if key else "",
        uses,
        operands[0]["name"] if uses and not is_function and operands[0]["name"] in uses else "",
        ("operator",) * template.startswith("operator."),
        bool(key) and catalog.is_private(key),
        takes_lock,
        arrived["label"],
        PythonFrame(**arrived["place"]),
        origin.case.id,
    )
    things = {one["name"]: one for one in (*own, *arrived["relatives"]) if one["sort"] != "value"}
    return Site(call, things, origin=origin, key=key, is_nested=arrived["is_nested"])


def can_be_shared(arrived: Arrived) -> bool:
    template = arrived["template"]
    return bool(template) and not any(f".{one}(" in template for one in _NOT_ON_A_SHARED_OBJECT)


def moved(arrived: Arrived, site: Site, subject: Operand | None, by: str) -> Call | None:
    """The live call with `subject` left open, and its other operands by `source` or as `kept`."""
    texts, modules = [], list(site.call.modules)
    for operand in arrived["operands"]:
        if subject and operand["name"] == subject["name"]:
            texts.append(SUBJECT)
        elif by == "source" and "source" in operand:
            texts.append(operand["source"]["text"])
            modules += operand["source"]["modules"]
        elif by == "kept" and "kept" in operand:
            texts.append(operand["kept"])
        else:
            return None
    is_receiver = subject and subject["name"] == site.call.receiver
    return replace(
        site.call,
        text=filled(arrived["template"], texts),
        uses=(SUBJECT,) if subject else (),
        receiver=SUBJECT if is_receiver else "",
        modules=tuple(sorted(set(modules))),
    )
