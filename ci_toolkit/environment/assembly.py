"""Links the interpreter, the recipes and the requirements into one installation."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from ci_toolkit.build.compiling import packages
from ci_toolkit.build.compiling.context import BuildContext
from ci_toolkit.build.compiling.noop_python import noop_inputs, noop_python
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.planning import keys
from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import Wanted
from ci_toolkit.cache.trees import link_tree
from ci_toolkit.environment.exemptions import exempt_functions
from ci_toolkit.environment.inventory import (
    NativeFiles,
    modules_that_need_gil,
    native_files,
    take_inventory,
)
from ci_toolkit.environment.own_code import own_code, own_code_inputs
from ci_toolkit.environment.plugin_bytecode import COMPILER, plugin_bytecode

INVENTORY_FILE = "inventory.json"
_LABEL = "environment"

# Raise this when a change here, or in the inventory, changes what an environment holds.
_ASSEMBLY_LOGIC = "5"


def wanted_environment(context: BuildContext, plan: Plan) -> Wanted:
    inputs = {"logic": _ASSEMBLY_LOGIC, **own_code_inputs(context), **noop_inputs()}
    inputs |= keys.package_inputs("package", plan.packages)
    inputs["plugin bytecode"] = file_digest(COMPILER)
    return context.wanted(f"{plan.target.name}-environment", "environment", plan.steps, inputs)


def _interpreters_files(
    context: BuildContext, python: Step, interpreter: Installation
) -> NativeFiles:
    """Kept, since they are many, and each edit of a project makes a new environment."""
    wanted = context.wanted("native-files", "tool", [python], {"logic": _ASSEMBLY_LOGIC})
    shape = TypeAdapter(NativeFiles)

    def fill(folder: Path) -> None:
        (folder / INVENTORY_FILE).write_bytes(shape.dump_json(native_files(interpreter)))

    entry, _ = context.store.obtain(wanted, fill)
    return shape.validate_json((entry.path / INVENTORY_FILE).read_bytes())


def _requirement_layers(
    context: BuildContext, plan: Plan, interpreter: Installation
) -> list[Entry]:
    if not plan.packages:
        return []
    python, store = plan.interpreter, context.store
    if is_new := not store.find(packages.wanted_layer(context, python, plan.packages)):
        store.progress.start(_LABEL, "installing the test requirements")
    layers = [packages.package_layer(context, python, interpreter, plan.packages, _LABEL)]
    if any(package.name == "pytest" for package in plan.packages):
        layers += [plugin_bytecode(context, python, interpreter, layers[0], _LABEL)]
    if is_new:
        store.progress.finish(_LABEL, "installed")
    return layers


def prepare_assembly(
    context: BuildContext, plans: Iterable[Plan], python: Step, entry: Entry
) -> None:
    """What needs only the interpreter, and so can be made while the recipes build."""
    interpreter = Installation(entry.tree, python.series)
    own_code(context, python, interpreter)
    if context.is_sanitized:
        _interpreters_files(context, python, interpreter)
    for plan in plans:
        if plan.interpreter.key == python.key:
            _requirement_layers(context, plan, interpreter)


def assemble(context: BuildContext, plan: Plan, built: Mapping[str, Entry]) -> Entry:
    python, store = plan.interpreter, context.store
    interpreter = Installation(built[python.key].tree, python.series)

    def shared_layers() -> list[Entry]:
        layers = _requirement_layers(context, plan, interpreter)
        return [*layers, *(one(context, python, interpreter) for one in (noop_python, own_code))]

    def fill(folder: Path) -> None:
        recipes = [step for step in plan.steps[1:] if not step.prebuilt]
        # The recipes come last, so that nothing can replace a file of theirs.
        layers = [*shared_layers(), *(built[step.key] for step in recipes)]
        store.progress.start(_LABEL, "assembling")
        installation = Installation(folder / "tree", interpreter.series)
        if context.is_sanitized and context.toolchain.libraries:
            link_tree(context.toolchain.libraries, installation.prefix)
        for entry in (built[python.key], *layers):
            link_tree(entry.tree, installation.prefix)
        files: NativeFiles = []
        if context.is_sanitized:  # or there is nothing to tell apart
            store.progress.line(_LABEL, "reading the native modules")
            files = _interpreters_files(context, python, interpreter)
            for entry in layers:
                files += native_files(Installation(entry.tree, interpreter.series))
        trees = {step.name: built[step.key].tree for step in recipes}
        inventory = take_inventory(installation, files, trees)
        for step in recipes:
            own = (path for path, one in inventory.modules.items() if one.owner == step.name)
            libraries = [installation.prefix / path for path in own]
            if libraries:
                sources = built[step.key].sources
                inventory.exempt[step.name] = exempt_functions(
                    sources, libraries, context.toolchain
                )
        # Only the user's own: the shipped libraries declare themselves safe, and are slow to load.
        local = {step.name for step in recipes if step.source and step.source.folder}
        modules = inventory.modules.values()
        names = [m.import_name for m in modules if m.import_name and m.owner in local]
        inventory.needs_gil = modules_that_need_gil(installation, names, context.launcher)
        (folder / INVENTORY_FILE).write_text(inventory.model_dump_json(), encoding="utf-8")
        store.progress.finish(_LABEL, "ready")

    entry, status = store.obtain(wanted_environment(context, plan), fill)
    if status == "cached" and context.resolvers.options.push:
        shared_layers()
    return entry
