"""Builds a C or C++ library with its own build system."""

import shutil
from pathlib import Path

from ci_toolkit.build.compiling.recipe_build import RecipeBuild
from ci_toolkit.build.layout import PLACEHOLDER_PREFIX, relocate_pkg_config
from ci_toolkit.build.steps import Step
from ci_toolkit.build.system import how_to_install
from ci_toolkit.cache.trees import fresh_folder
from ci_toolkit.conventions import BUILD_FOLDER
from ci_toolkit.wording import listed

# Autotools come first, since they give the file names that the system's own build has.
_SIGNS = {
    "configure": "autotools",
    "configure.ac": "autotools",
    "meson.build": "meson",
    "CMakeLists.txt": "cmake",
}
# The programs that a first command needs, with their Debian packages.
_PROGRAMS = {
    "autoreconf": {"autoreconf": "autoconf", "automake": "automake", "libtoolize": "libtool"},
    "cmake": {"cmake": "cmake"},
    "meson": {"meson": "meson"},
}


def _commands(step: Step, source: Path, jobs: int) -> list[list[str]]:
    build, prefix = step.recipe.build, PLACEHOLDER_PREFIX
    found = next((tool for name, tool in _SIGNS.items() if (source / name).is_file()), None)
    match found if build.library == "auto" else build.library:
        case "autotools":
            generate = [["autoreconf", "--force", "--install"]]
            places = [f"--prefix={prefix}", f"--libdir={prefix}/lib"]
            return [
                *([] if (source / "configure").is_file() else generate),
                ["sh", "./configure", *places, *build.library_args],
                ["make", f"-j{jobs}"],
                ["make", "install"],
            ]
        case "cmake":
            settings = [f"-DCMAKE_INSTALL_PREFIX={prefix}", "-DCMAKE_INSTALL_LIBDIR=lib"]
            settings += ["-DBUILD_SHARED_LIBS=ON", "-DCMAKE_POSITION_INDEPENDENT_CODE=ON"]
            settings += ["-DCMAKE_BUILD_TYPE=RelWithDebInfo", "-DBUILD_TESTING=OFF"]
            return [
                ["cmake", "-S", ".", "-B", BUILD_FOLDER, *settings, *build.library_args],
                ["cmake", "--build", BUILD_FOLDER],
                ["cmake", "--install", BUILD_FOLDER],
            ]
        case "meson":
            settings = [f"--prefix={prefix}", "--libdir=lib", "--buildtype=debugoptimized"]
            return [
                ["meson", "setup", BUILD_FOLDER, *settings, *build.library_args],
                ["meson", "compile", "-C", BUILD_FOLDER, f"-j{jobs}"],
                ["meson", "install", "-C", BUILD_FOLDER, "--no-rebuild"],
            ]
    return []


class LibraryBuild(RecipeBuild):
    def _make(self, entry: Path) -> None:
        if not (commands := _commands(self._step, self._source, self._context.jobs)):
            raise self._refusal(
                f"its source has none of {listed(list(_SIGNS), limit=len(_SIGNS))}",
                "`source` must name the folder or archive that holds one.",
            )
        programs = _PROGRAMS.get(commands[0][0], {})
        if packages := [package for name, package in programs.items() if not shutil.which(name)]:
            raise self._refusal(f"it needs {listed(packages)}", how_to_install(packages), packages)
        self._link(self._step.libraries)
        staged = fresh_folder(self._work / "staged")
        variables = self._variables({}, {"DESTDIR": str(staged)})
        for command in commands:
            self._run(variables, " ".join(command[:2]), command)
        installed = staged / PLACEHOLDER_PREFIX.lstrip("/")
        if not (installed / "lib").is_dir() and not (installed / "include").is_dir():
            raise self._refusal("it installed no library and no header")
        tree = installed.rename(entry / "tree")
        # Its programs would stand before the system's, and libtool's notes name the placeholder.
        shutil.rmtree(tree / "bin", ignore_errors=True)
        for note in tree.glob("lib/*.la"):
            note.unlink()
        relocate_pkg_config(tree, PLACEHOLDER_PREFIX)
