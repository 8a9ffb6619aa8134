"""Generates specs from the declarations, so that a new option is tested with no line here."""

from pathlib import Path
from typing import get_args, get_origin

from hypothesis import assume
from hypothesis import strategies as st

from ci_toolkit.errors import InputError
from ci_toolkit.spec.model import Spec
from ci_toolkit.spec.values import SANITIZERS, Slice

# What could mean something to a shell, to click, to JSON or to a here-document.
AWKWARD = st.lists(
    st.sampled_from([*"a-= '\"\\$`%#é", "--", "--json", "END", "\nEND\n", "\udcff"]), max_size=4
).map(lambda pieces: f"x{''.join(pieces)}x")
NAMES = st.from_regex(r"[A-Z]{1,3}", fullmatch=True)


def kinds(annotation):
    return {get_origin(annotation) or annotation}.union(*map(kinds, get_args(annotation)))


def values(option, texts, folder):
    found = kinds(option.declared.annotation)
    limits = {
        n: getattr(m, n) for m in option.declared.metadata for n in ("ge", "le") if hasattr(m, n)
    }
    if Path in found:
        texts = NAMES.map(lambda name: folder / option.name / f"a {name}é")
    if choices := option.choices or {"sanitizer": SANITIZERS}.get(option.name):
        return st.sampled_from(choices)
    if Slice in found:
        return st.integers(1, 9).flatmap(lambda n: st.builds(Slice, st.integers(1, n), st.just(n)))
    if dict in found:
        return st.dictionaries(
            NAMES, texts | st.none() if type(None) in found else texts, max_size=2
        )
    if tuple in found:
        return st.lists(texts, max_size=2).map(tuple)
    if float in found:
        return st.integers(1, 10**7).map(lambda thousandths: thousandths / 1000)
    if int in found:
        return st.integers(limits.get("ge"), limits.get("le", 10**6))
    return st.booleans() if bool in found else texts


@st.composite
def specs(draw, options, command="test", texts=AWKWARD, folder=Path("/nowhere"), required=()):
    chosen = {*draw(st.sets(st.sampled_from([option.name for option in options]))), *required}
    given = {o.name: draw(values(o, texts, folder)) for o in options if o.name in chosen}
    given = {name: value for name, value in given.items() if value not in ((), {})}
    try:
        return Spec.model_validate({"command": command, **given})
    except InputError:
        assume(False)  # options that do not go together
