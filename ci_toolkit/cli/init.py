"""`ci-toolkit init` and `ci-toolkit schema`."""

from pathlib import Path

import click

from ci_toolkit.cli import console


@click.command()
@click.argument(
    "folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write a commented ci-toolkit.yaml and a GitHub workflow for a project.

    Neither is needed for `ci-toolkit test`. A file that is already there is left as it is.

    \b
    Examples:
      ci-toolkit init
      ci-toolkit init bindings/python
    """
    from ci_toolkit.pipeline.starter import write_starter_files

    for file in write_starter_files(folder.resolve()):
        done = "Wrote" if file.written else "Did not write"
        console.say(f"{done} {file.shown}. {file.remark}".strip())


@click.command()
def schema() -> None:
    """Print the JSON Schema of ci-toolkit.yaml, for editors.

    \b
    Examples:
      ci-toolkit schema > ci-toolkit.schema.json
    """
    from ci_toolkit.recipe.json_schema import json_schema

    console.print_json(json_schema())
