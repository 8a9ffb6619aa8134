"""Where the shipped recipes, suppressions, workflows and docs are: in the wheel or a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent

NATIVE = PACKAGE / "native"
DOCS = _ROOT / "docs"
RECIPES = _ROOT / "recipes"
SUPPRESSIONS = _ROOT / "suppressions"
WORKFLOWS = _ROOT / "workflows"
