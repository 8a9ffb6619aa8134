"""Builds a C or C++ library with its own build system, and lets other builds find it."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from ci_toolkit.build import shims
from ci_toolkit.build.causes import find_cause, how_to_install
from ci_toolkit.build.context import BuildContext
from ci_toolkit.build.elf import shared_libraries
from ci_toolkit.build.gaps import Gaps
from ci_toolkit.build.layout import PLACEHOLDER_PREFIX, keep_sources, relocate_pkg_config
from ci_toolkit.build.logs import StepFailed, StepLog
from ci_toolkit.build.outcome import Outcome, write_outcome
from ci_toolkit.build.scripts import keep_suppressions, recipe_variables
from ci_toolkit.build.steps import Step
from ci_toolkit.build.workdir import source_tree, trace_of
from ci_toolkit.cache.entry import Entry
from ci_toolkit.cache.trees import fresh_folder, link_tree, walk
from ci_toolkit.conventions import BUILD_FOLDER, SOURCE_ROOT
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


def linking_flags(step: Step, prefix: Path) -> list[str]:
    """For a build that has its libraries in `prefix`.

    Tests find them through the interpreter's RPATH, wherever a module has been copied to. The
    loader ignores that for a module with a RUNPATH, so a build's own paths become an RPATH too.
    """
    if not step.libraries:
        return []
    return [f"-I{prefix}/include", f"-L{prefix}/lib", "-Wl,--disable-new-dtags"]


def finding_variables(step: Step, prefix: Path) -> dict[str, str]:
    if not step.libraries:
        return {}
    return {
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig:{prefix}/share/pkgconfig",
        "CMAKE_PREFIX_PATH": str(prefix),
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


def _check(commands: list[list[str]], log: StepLog) -> None:
    if not commands:
        raise log.failure(
            f"its source has none of {listed(list(_SIGNS), limit=len(_SIGNS))}",
            "`source` must name the folder or archive that holds one.",
        )
    programs = _PROGRAMS.get(commands[0][0], {})
    if packages := [package for name, package in programs.items() if not shutil.which(name)]:
        raise log.failure(f"it needs {listed(packages)}", how_to_install(packages), packages)


def build_library(
    context: BuildContext, step: Step, built: Mapping[str, Entry], entry: Path
) -> None:
    log = context.log(step.wanted, hint=step.recipe.build.hint)
    log.hide(recipe_variables(step))
    with context.store.workspace(step.name) as work, source_tree(step, work) as source:
        _check(commands := _commands(step, source, context.jobs), log)
        began, trace = time.time(), trace_of(work)
        files = [path for path, _ in walk(source)]
        prefix, staged = fresh_folder(work / "env"), fresh_folder(work / "staged")
        for library in step.libraries:
            link_tree(built[library.key].tree, prefix)
        variables = context.compiler_variables(
            work,
            cflags=(*step.recipe.build.cflags, *linking_flags(step, prefix)),
            renamed={prefix: f"{SOURCE_ROOT}/libraries", source: f"{SOURCE_ROOT}/{step.name}"},
        )
        shims.write_pkg_config(work / "bin")
        variables |= {"DESTDIR": str(staged), **finding_variables(step, prefix)}
        variables |= trace.variables() | recipe_variables(step)
        watched = trace.watched_by(context.watcher())
        try:
            for command in commands:
                log.run(
                    [*watched, *command], env=variables, cwd=source, doing=" ".join(command[:2])
                )
        except StepFailed as error:
            unanswered = trace.unanswered_modules()
            cause = find_cause(log.whole_output(), source, step.series, context, unanswered)
            raise log.failure(cause.fact or error.reason, cause.step, cause.packages) from None
        installed = staged / PLACEHOLDER_PREFIX.lstrip("/")
        if not (installed / "lib").is_dir() and not (installed / "include").is_dir():
            raise log.failure("it installed no library and no header")
        tree = installed.rename(entry / "tree")
        # Its programs would stand before the system's, and libtool's notes name the placeholder.
        shutil.rmtree(tree / "bin", ignore_errors=True)
        for note in tree.glob("lib/*.la"):
            note.unlink()
        relocate_pkg_config(tree, PLACEHOLDER_PREFIX)
        blind = Gaps(source, files, trace).blind_objects(list(shared_libraries(tree)))
        outside = context.files_read(step, trace, began)
        write_outcome(entry, Outcome(outside=outside, blind=tuple(blind)))
        keep_suppressions(step, source, tree)
        keep_sources(source, entry / "src")
