"""Where a project's tests are, and what it tells pytest about them."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from ci_toolkit.errors import InputError
from ci_toolkit.recipe.project.metadata import read_ini, read_toml, strings, table
from ci_toolkit.recipe.project.requirement_files import from_root, split_words

MAX_MODULES = 20_000

# Folders whose test modules are not the project's own suite.
_FOREIGN = re.compile(
    r"_?(third[-_]?party|3rd[-_]?party|vendor(ed)?|extern(als?)?|deps|subprojects|submodules"
    r"|contrib|docs?|examples?|samples?|demos?|bench(marks?)?|asv_bench|tools|scripts|fuzz\w*)"
)
# As pytest's `norecursedirs`.
_NEVER_ENTERED = re.compile(r"\..*|.*\.egg|__pycache__|build|dist|node_modules|venv")
_TEST_FOLDERS = ("test", "tests", "testing", "unittests")
_USUAL_MODULES = ("test_*.py", "*_test.py")
# What unittest's users write, and pytest passes over unless the file is named.
_UNITTEST_MODULES = ("test*.py", "Test*.py", "*_tests.py", "*Test.py", "*Tests.py")
_COVERAGE_SECTIONS = {".coveragerc": "run", "setup.cfg": "coverage:run", "tox.ini": "coverage:run"}
_OPTIONS_WITH_PATH = ("--ignore", "--deselect", "--cov", "--cov-config", "-c", "--rootdir", "-k")


@dataclass(frozen=True)
class Selection:
    """Empty where pytest by itself finds the right tests."""

    tests: tuple[str, ...] = ()
    origin: str = ""
    args: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # modules that pytest by itself would have run


def _pytest_settings(folder: Path) -> dict[str, Any]:
    """From the first of pytest's files that has some."""
    for name in ("pytest.toml", ".pytest.toml"):
        if (folder / name).is_file():
            return table(read_toml(folder / name), "pytest")
    for name, section in (
        ("pytest.ini", "pytest"),
        (".pytest.ini", "pytest"),
        ("pyproject.toml", ""),
        ("tox.ini", "pytest"),
        ("setup.cfg", "tool:pytest"),
    ):
        if not section:
            if settings := table(read_toml(folder / name), "tool", "pytest"):
                return table(settings, "ini_options") or settings
        elif (config := read_ini(folder / name)).has_section(section):
            return dict(config.items(section))
    return {}


def _matches(module: PurePosixPath, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(module.name, pattern) for pattern in patterns)


def files_as_pytest_finds(root: Path, is_barred: Callable[[Path], object]) -> Iterator[Path]:
    """In a fixed order, and none in a virtual environment."""
    for folder, children, files in os.walk(root):
        if "pyvenv.cfg" in files or "conda-meta" in children:
            children.clear()
            continue
        children[:] = sorted(name for name in children if not is_barred(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(files))


class TestLayout:
    __test__ = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self.settings = _pytest_settings(folder)
        except InputError:
            self.settings = {}  # pytest will complain, and better
        found = files_as_pytest_finds(folder, lambda child: _NEVER_ENTERED.fullmatch(child.name))
        code = (PurePosixPath(file.relative_to(folder)) for file in found if file.suffix == ".py")
        self.files = list(itertools.islice(code, MAX_MODULES))
        self._patterns = self._words("python_files") or _USUAL_MODULES
        self._modules = [file for file in self.files if _matches(file, self._patterns)]

    @property
    def has_tests(self) -> bool:
        patterns = (*self._patterns, *_UNITTEST_MODULES)
        return any(
            _matches(file, patterns) and not self._foreign_folder(file) for file in self.files
        )

    def _words(self, key: str) -> list[str]:
        return split_words(" ".join(strings(self.settings.get(key))))

    def coverage_plugins(self) -> set[str]:
        """The top-level modules that coverage imports, if pytest's settings switch it on."""
        if not any(word.startswith("--cov") for word in self._words("addopts")):
            return set()
        named: list[str] = []
        with contextlib.suppress(InputError):  # coverage will complain, and better
            for file, section in _COVERAGE_SECTIONS.items():
                named.append(read_ini(self._folder / file).get(section, "plugins", fallback=""))
            run = table(read_toml(self._folder / "pyproject.toml"), "tool", "coverage", "run")
            named += strings(run.get("plugins"))
        return set(re.findall(r"(\w+)[\w.]*", " ".join(filter(None, named))))

    def _is_package(self, folder: PurePosixPath) -> bool:
        return (self._folder / folder / "__init__.py").is_file()

    def _foreign_folder(self, file: PurePosixPath) -> PurePosixPath | None:
        """Inside a package or a folder of tests, `tools` or `examples` is just another part."""
        for folder in reversed(file.parents[:-1]):
            if _FOREIGN.fullmatch(folder.name.lower()):
                return folder
            if folder.name in _TEST_FOLDERS or self._is_package(folder):
                break
        return None

    def _existing(self, words: Iterable[str]) -> list[str]:
        """The words of a command line that name tests."""
        found, previous = [], ""
        for word in words:
            path = PurePosixPath(os.path.normpath(word))
            if previous not in _OPTIONS_WITH_PATH and any(
                path == file or (path in file.parents[:-1] and _matches(file, self._patterns))
                for file in self.files
            ):
                found.append(str(path))
            previous = word
        return found

    def _named_by(self, commands: Iterable[str]) -> list[str]:
        named = []
        for command in commands:
            command = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", from_root(command))
            for arguments in re.findall(r"\bpy\.?test\s([^&|;]*)", command):
                named += self._existing(split_words(arguments))
        return list(dict.fromkeys(named))

    def selection(self, project: str, commands: dict[str, list[str]]) -> Selection:
        """`commands` are those with which the project runs its tests, by their origin."""
        args = self._namespace_arguments(project)
        addopts = self._words("addopts")
        if self.settings.get("testpaths") or "--pyargs" in addopts or self._existing(addopts):
            return Selection(args=args)
        own = [module for module in self._modules if not self._foreign_folder(module)]
        for origin, lines in commands.items():
            named = self._named_by(lines)
            # A command that runs one file of many is a smoke test, and not the suite.
            if named and not (own and all(name.endswith(".py") for name in named)):
                roots = set(map(PurePosixPath, named))
                rest = (one for one in self._modules if roots.isdisjoint((one, *one.parents)))
                return Selection(tuple(named), origin, args, tuple(map(str, rest)))
        if own:
            foreign = {str(one): at for one in self._modules if (at := self._foreign_folder(one))}
            ignored = (f"--ignore={folder}" for folder in sorted(set(map(str, foreign.values()))))
            return Selection(args=(*args, *ignored), left_out=tuple(foreign))
        unusual = [
            str(file)
            for file in self.files
            if _matches(file, _UNITTEST_MODULES) and not self._foreign_folder(file)
        ]
        if not unusual:
            return Selection(args=args)
        return Selection(tuple(unusual), "their names", args, tuple(map(str, self._modules)))

    def _namespace_arguments(self, project: str) -> tuple[str, ...]:
        """pytest would import tests of `ns/pkg` as part of a second package, `pkg`."""
        namespace, _, package = project.partition("-")
        for module in self._modules:
            for folder in module.parents[:-2]:
                if (
                    (folder.parent.name.lower(), folder.name.lower()) == (namespace, package)
                    and self._is_package(folder)
                    and not self._is_package(folder.parent)
                ):
                    return ("-o", "consider_namespace_packages=true")
        return ()

    def test_code(self, selection: Selection) -> str:
        """The tests and the modules beside them, as one text to search."""
        named = [*selection.tests, *self._existing(self._words("testpaths"))]
        roots = set(map(PurePosixPath, named))
        texts = []
        for file in self.files:
            is_test = file in roots or _matches(file, self._patterns)
            is_chosen = not roots or file in roots or not roots.isdisjoint(file.parents)
            if file == PurePosixPath("conftest.py") or (
                is_chosen
                and not self._foreign_folder(file)
                and (is_test or file.name == "conftest.py" or _is_test_package(file))
            ):
                with contextlib.suppress(OSError):  # such as a link that leads nowhere
                    texts.append((self._folder / file).read_text("utf-8-sig", errors="replace"))
        return "\n".join(texts)


def _is_test_package(file: PurePosixPath) -> bool:
    """Other modules among tests are often scripts, such as benchmarks, that no test imports."""
    return file.parent.name in _TEST_FOLDERS and _matches(
        file, ("__init__.py", "*util*.py", "*helper*.py", "*common*.py", "*support*.py")
    )
