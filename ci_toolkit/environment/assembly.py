"""Links the interpreter, the recipes and the requirements into one installation."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from ci_toolkit.build import keys, packages
from ci_toolkit.build.context import INTERPRETER_HEADERS, BuildContext
from ci_toolkit.build.layout import Installation
from ci_toolkit.build.steps import Plan, Step
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.keys import KeyInputs, digest_of, file_digest
from ci_toolkit.cache.store import Wanted
from ci_toolkit.cache.trees import link_tree
from ci_toolkit.conventions import SOURCE_ROOT, UNITTEST_PLUGIN
from ci_toolkit.environment.inventory import (
    NativeFiles,
    module_that_needs_gil,
    native_files,
    take_inventory,
)
from ci_toolkit.environment.model import CANARY_MODULE, PRELOADED_LIBRARY
from ci_toolkit.environment.plugin_bytecode import COMPILER, plugin_bytecode

INVENTORY_FILE = "inventory.json"

_HERE = Path(__file__).parent
_CANARY = sorted((_HERE / "native").glob("*.[ch]"))
_PRELOADED = sorted((_HERE / "preloaded").glob("*.c"))
_CHILD_HOOK = _HERE / "child_hook.py"
_UNITTEST_PLUGIN = _HERE / "unittest_plugin.py"
_CHILD_MODULE = "_ci_toolkit_child"
# Raise this when a change here, or in the inventory, changes what an environment holds.
_ASSEMBLY_LOGIC = "2"


def _own_inputs() -> KeyInputs:
    files = (*_CANARY, *_PRELOADED, _CHILD_HOOK, _UNITTEST_PLUGIN)
    return {"own modules": digest_of([_ASSEMBLY_LOGIC, *map(file_digest, files)])}


def wanted_environment(context: BuildContext, plan: Plan) -> Wanted:
    inputs = {**_own_inputs(), **keys.package_inputs("package", plan.packages)}
    inputs["plugin bytecode"] = file_digest(COMPILER)
    return context.wanted(f"{plan.target.name}-environment", "environment", plan.steps, inputs)


def _own_modules(context: BuildContext, python: Step, interpreter: Installation) -> Entry:
    """The planted race, the hook that follows child processes, and what speeds up imports."""
    wanted = context.wanted("canary", "packages", [python], _own_inputs())

    def fill(folder: Path) -> None:
        part = Installation(folder / "tree", interpreter.series)
        site, log = part.site_packages, context.log(wanted)
        site.mkdir(parents=True)
        shutil.copyfile(_CHILD_HOOK, site / f"{_CHILD_MODULE}.py")
        shutil.copyfile(_UNITTEST_PLUGIN, site / f"{UNITTEST_PLUGIN}.py")
        (site / f"{_CHILD_MODULE}.pth").write_text(f"import {_CHILD_MODULE}\n")
        context.compile_bytecode(log, interpreter.build_python, part, site, skip="^$")
        with tempfile.TemporaryDirectory(prefix="ci-toolkit-") as scratch:
            work = Path(scratch)
            renamed = {interpreter.include: INTERPRETER_HEADERS, work: f"{SOURCE_ROOT}/ci-toolkit"}
            variables = context.compiler_variables(work, renamed=renamed)
            names = [shutil.copyfile(file, work / file.name).name for file in _CANARY]
            sources = [name for name in names if name.endswith(".c")]
            flags = ["-O2", "-DNDEBUG", "-shared", "-fPIC", f"-I{interpreter.include}"]
            command = ["cc", *flags, *sources, "-o", str(site / f"{CANARY_MODULE}.so")]
            log.run(command, env=variables, cwd=work, doing="compiling the planted race")
            sources = [shutil.copyfile(file, work / file.name).name for file in _PRELOADED]
            toolchain = context.resolvers.toolchain  # past the shim, which instruments everything
            flags = ["-O1", "-shared", "-fPIC", f"--ld-path={toolchain.linker}", "-ldl", "-pthread"]
            command = [str(toolchain.cc), *sources, *flags, "-o", str(site / PRELOADED_LIBRARY)]
            log.run(command, env=variables, cwd=work, doing="compiling the preloaded library")

    return context.store.obtain(wanted, fill)[0]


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


def prepare_assembly(context: BuildContext, python: Step, entry: Entry) -> None:
    """What needs only the interpreter, and so can be made while the recipes build."""
    interpreter = Installation(entry.tree, python.series)
    _own_modules(context, python, interpreter)
    _interpreters_files(context, python, interpreter)


def assemble(context: BuildContext, plan: Plan, built: Mapping[str, Entry]) -> Entry:
    python, store = plan.interpreter, context.store
    interpreter = Installation(built[python.key].tree, python.series)
    label = "environment"

    def shared_layers() -> list[Entry]:
        layers = []
        if plan.packages:
            layers += [packages.package_layer(context, python, interpreter, plan.packages, label)]
        if any(package.name == "pytest" for package in plan.packages):
            layers += [plugin_bytecode(context, python, interpreter, layers[0], label)]
        return [*layers, _own_modules(context, python, interpreter)]

    def fill(folder: Path) -> None:
        store.progress.start(label, "installing the test requirements")
        recipes = [step for step in plan.steps[1:] if not step.prebuilt]
        # The recipes come last, so that nothing can replace a file of theirs.
        layers = [*shared_layers(), *(built[step.key] for step in recipes)]
        installation = Installation(folder / "tree", interpreter.series)
        for entry in (built[python.key], *layers):
            link_tree(entry.tree, installation.prefix)
        store.progress.line(label, "reading the native modules")
        files = _interpreters_files(context, python, interpreter)
        for entry in layers:
            files += native_files(Installation(entry.tree, interpreter.series))
        trees = {step.name: built[step.key].tree for step in recipes}
        inventory = take_inventory(installation, files, trees)
        # Only the user's own: the shipped libraries declare themselves safe, and are slow to load.
        local = {step.name for step in recipes if step.source and step.source.folder}
        modules = inventory.modules.values()
        names = [m.import_name for m in modules if m.import_name and m.owner in local]
        inventory.needs_gil = module_that_needs_gil(installation, names, context.launcher)
        (folder / INVENTORY_FILE).write_text(inventory.model_dump_json(), encoding="utf-8")
        store.progress.finish(label, "ready")

    entry, status = store.obtain(wanted_environment(context, plan), fill)
    if status == "cached" and context.resolvers.options.push:
        shared_layers()
    return entry
