"""Which of an environment's files and modules are the target's own."""

from dataclasses import dataclass

from packaging.utils import canonicalize_name

from ci_toolkit.conventions import INTERPRETER
from ci_toolkit.environment.model import Environment
from ci_toolkit.records import NativeModule


def target_modules(environment: Environment) -> list[NativeModule]:
    record = environment.record
    targets = {canonicalize_name(one.name) for one in record.libraries if one.role == "target"}
    return [
        module
        for module in record.modules
        if module.owner != INTERPRETER and canonicalize_name(module.owner) in targets
    ]


@dataclass(frozen=True)
class ProjectCode:
    libraries: list[str]  # the base names of its instrumented files
    extensions: list[str]  # import names
    packages: list[str]  # top-level import names, also of its Python code

    @classmethod
    def of(cls, environment: Environment) -> "ProjectCode":
        modules = [one for one in target_modules(environment) if one.instrumented]
        extensions = sorted(one.import_name for one in modules if one.import_name)
        installed = environment.target_files.iterdir() if environment.target_files else ()
        names = {*extensions, *(path.name for path in installed)} - {"__pycache__"}
        packages = sorted(filter(str.isidentifier, {name.partition(".")[0] for name in names}))
        return cls(sorted(one.file for one in modules), extensions, packages)
