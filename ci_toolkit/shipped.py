"""Where the shipped recipes, suppressions and workflows are: in the wheel, or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent

RECIPES = _ROOT / "recipes"
SUPPRESSIONS = _ROOT / "suppressions"
WORKFLOWS = _ROOT / "workflows"
