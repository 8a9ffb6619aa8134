"""The recipe schema as editors want it: for YAML that they have parsed by its usual rules."""

from typing import Any

from ci_toolkit.recipe.schema import RECIPE_FILE, Recipe

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs")
_KEPT_OUTSIDE = ("description", "default")


def _as_loaded(schema: dict[str, Any]) -> dict[str, Any]:
    """Allows what the loader allows beyond the models."""
    schema = {key: value for key, value in schema.items() if key != "title"}
    for key in _SCHEMA_MAPS:
        if key in schema:
            schema[key] = {name: _as_loaded(inner) for name, inner in schema[key].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _as_loaded(schema[key])
    if "anyOf" in schema:
        schema["anyOf"] = [_as_loaded(inner) for inner in schema["anyOf"]]
    if "patternProperties" in schema:
        schema["additionalProperties"] = False
    kind = schema.get("type")
    if kind == "string" and "enum" not in schema:
        schema["type"] = ["string", "number", "boolean"]  # each is read as it is spelled
    elif kind == "object":
        schema["type"] = ["object", "null"]  # all its keys are commented out
    elif kind == "array":
        outside = {key: schema.pop(key) for key in _KEPT_OUTSIDE if key in schema}
        return outside | {"anyOf": [schema, schema["items"], {"type": "null"}]}
    return schema


def json_schema() -> dict[str, Any]:
    schema = _as_loaded(Recipe.model_json_schema())
    del schema["required"]  # only the name is, and the project or the file's own name gives it
    return {"$schema": _DIALECT, "title": RECIPE_FILE, **schema}
