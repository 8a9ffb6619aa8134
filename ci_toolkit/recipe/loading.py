"""Reads a recipe file. Every complaint names the file and the line."""

import re
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ci_toolkit.errors import InputError, nearest
from ci_toolkit.recipe.schema import Place, Recipe, line_of
from ci_toolkit.recipe.templates import unknown_placeholder
from ci_toolkit.textfile import read_text

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # counted after aliases are expanded

_NULLS = ("", "~", "null", "Null", "NULL")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."


def _inner_types(annotation: Any) -> list[Any]:
    """The plain types behind `Annotated` and unions."""
    if typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
        return [inner for part in typing.get_args(annotation) for inner in _inner_types(part)]
    return [annotation]


def _section_keys(annotation: Any) -> dict[str, Any] | None:
    """The keys that a section takes, with their types; None for anything but a section."""
    for inner in _inner_types(annotation):
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            return {
                info.alias or name: info.annotation for name, info in inner.model_fields.items()
            }
    return None


def _value_type(annotation: Any) -> Any:
    mappings = [inner for inner in _inner_types(annotation) if typing.get_origin(inner) is dict]
    return typing.get_args(mappings[0])[1] if mappings else Any


class _Document:
    """Turns YAML nodes into plain data, and remembers the line of each value.

    Scalars stay text for the schema to interpret, so `version: 3.10` and `simd: off` keep their
    spelling.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Place, int] = {}
        self._values = 0

    def error(self, line: int, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.path}:{line}: {message}", hint=hint)

    def convert(self, node: yaml.Node, annotation: Any, place: Place) -> Any:
        line = node.start_mark.line + 1
        self.lines.setdefault(place, line)
        self._values += 1
        if len(place) > MAX_DEPTH:
            raise self.error(line, _TOO_DEEP)
        if self._values > MAX_VALUES:
            raise self.error(line, f"more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, annotation, place)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, Any, (*place, i)) for i, item in enumerate(node.value)]
        if not getattr(node, "style", None) and node.value in _NULLS:
            return None
        self._check_placeholders(node.value, place, line)
        return node.value

    def _check_placeholders(self, text: str, place: Place, line: int) -> None:
        if "script" in place[1:3] and place[0] in ("build", "sanitizers") and "${{" in text:
            raise self.error(
                line,
                "nothing is pasted into shell steps.",
                "Use a variable such as $VERSION, or set your own under build.env.",
            )
        if complaint := unknown_placeholder(text):
            raise self.error(line, complaint)

    def _mapping(self, node: yaml.MappingNode, annotation: Any, place: Place) -> dict[str, Any]:
        known = _section_keys(annotation)
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.error(line, "a key must be plain text.")
            key = key_node.value.strip()
            if key == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self.convert(value_node, annotation, (*place, key))
                continue
            if known is not None:
                key = key.lower().replace("_", "-")
                if key not in known:
                    raise self.error(line, f"unknown key {key_node.value!r}.", nearest(key, known))
            if key in own:
                raise self.error(line, f"the key {key!r} is given twice.")
            self.lines[(*place, key)] = line
            value_type = _value_type(annotation) if known is None else known[key]
            own[key] = self.convert(value_node, value_type, (*place, key))
            if own[key] is None and known is None:
                own[key] = "" if _section_keys(value_type) is None else {}
        # A section's key with no value, as when its items are commented out, is a key not given.
        return merged | {key: value for key, value in own.items() if value is not None}


def _compose(document: _Document, text: str) -> yaml.Node | None:
    try:
        loader = yaml.SafeLoader(text)
        return loader.get_single_node()
    except RecursionError:
        raise document.error(loader.line + 1, _TOO_DEEP) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "YAML takes spaces here, not tabs." if "'\\t'" in str(error.problem) else ""
        raise document.error(line, f"not valid YAML: {error.problem}.", hint) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise document.error(line, f"not valid YAML: {error.reason}.") from None


def _explain(document: _Document, error: ValidationError) -> InputError:
    first = error.errors()[0]
    place = tuple(first["loc"])
    name = ".".join(str(part) for i, part in enumerate(place, 1) if place[:i] in document.lines)
    message, hint = first["msg"].removeprefix("Value error, "), ""
    if first["type"] == "missing":
        message = f"the key {place[-1]!r} is missing"
    elif first["type"] in ("model_type", "dict_type"):
        message = "should hold keys with values"
    elif first["type"] == "tuple_type":
        message = "should be a list"
    elif first["type"] == "literal_error":
        hint = nearest(str(first["input"]), re.findall(r"'([^']+)'", message))
    elif place == ("format",):
        hint = "A recipe of a newer format needs a newer ci-toolkit."
    return document.error(
        line_of(document.lines, place), f"{name or 'the recipe'}: {message}.", hint
    )


def load_recipe(path: Path, default_name: Callable[[], str] | None = None) -> Recipe:
    document = _Document(path)
    node = _compose(document, read_text(path, limit=MAX_BYTES).replace("\u00a0", " "))
    data = (None if node is None else document.convert(node, Recipe, ())) or {}
    if default_name and isinstance(data, dict) and "name" not in data:
        data["name"] = default_name()
    try:
        recipe = Recipe.model_validate(data)
    except ValidationError as error:
        raise _explain(document, error) from None
    return recipe.located(path.parent, path, document.lines)
