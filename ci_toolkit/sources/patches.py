"""A recipe's patch. A name with `*` stands for several forms of it, of which one must fit."""

from dataclasses import dataclass
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.recipe.templates import expand

_OPTIONS = ("--strip=1", "--forward", "--batch", "--no-backup-if-mismatch")


@dataclass(frozen=True)
class Patch:
    folder: Path
    name: str
    where: str  # the line that names it
    hint: str = ""  # names the option that does without it

    def _forms(self) -> list[Path]:
        path = self.folder / self.name
        forms = sorted(path.parent.glob(path.name)) if "*" in path.name else [path]
        if not (forms and all(form.is_file() for form in forms)):
            raise InputError(f"{self.where}: there is no patch {path}.", hint=self.hint)
        return forms

    def digest(self) -> str:
        return " ".join(map(file_digest, self._forms()))

    def apply(self, tree: Path, program: str) -> None:
        complaints = []
        for form in self._forms():
            command = [program, *_OPTIONS, f"--input={form.absolute()}"]
            done = process.capture([*command, "--dry-run"], cwd=tree)
            # A dry run cannot follow a patch that changes one file twice.
            if not done.returncode or "*" not in self.name:
                done = process.capture(command, cwd=tree)
            if not done.returncode:
                return
            complaints.append((done.stdout + done.stderr).strip())
        raise SourceError(
            f"The patch {self.folder / self.name} does not apply.",
            detail="\n".join(complaints),
            hint=self.hint or "Make it anew against this version of the source.",
        )


def chosen_patches(recipe: Recipe, version: str) -> list[Patch]:
    patches = []
    for name, option in recipe.options.items():
        values, value = option.values, option.default
        others = (f"--option {recipe.name}.{name}={v}" for v in values if not values[v].patches)
        where = recipe.where("options", name, "values", value)
        hint = next((f"To build without it, add {other}." for other in others), "")
        files = expand(values[value], version).patches
        patches += [Patch(recipe.folder, file, where, hint) for file in files]
    return patches
