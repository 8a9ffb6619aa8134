"""The manual's references stay in step with the product."""

import re
from pathlib import Path

import click
import pytest

from ci_toolkit.cli.main import cli
from ci_toolkit.recipe import schema
from ci_toolkit.recipe.catalog import load_target, shipped_names

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def commands(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield name, command
        if isinstance(command, click.Group) and name != "workflow":
            yield from commands(command)


def test_every_command_and_option_is_in_the_reference():
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/commands.md").read_text()))
    for name, command in commands(cli):
        shown = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        assert {name, *(o for p in shown for o in p.opts if o.startswith("--"))} - words == set()


def test_every_recipe_key_and_shipped_option_is_in_the_reference():
    page = (ROOT / "docs/recipes.md").read_text() + (ROOT / "docs/suites.md").read_text()
    sections = schema.Section.__subclasses__()
    keys = {field.alias for section in sections for field in section.model_fields.values()}
    assert keys - set(re.findall(r"[\w-]+", page)) == set()
    for name in shipped_names():
        assert all(f"`{name}.{option}`" in page for option in load_target(name).options)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
