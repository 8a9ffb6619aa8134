"""Builds a target, and writes it in the forms that other tools take."""

from ci_toolkit.build import export
from ci_toolkit.build.layout import Installation
from ci_toolkit.cache.store import tag_as_generated
from ci_toolkit.pipeline.building import BuildResult, built
from ci_toolkit.progress import Progress
from ci_toolkit.spec.model import Spec


def build_and_export(spec: Spec, progress: Progress) -> tuple[BuildResult, export.Exported]:
    assert spec.out is not None
    out = spec.out.resolve()
    with built(spec, progress) as done:
        done.result.require_instrumented()
        python, *recipes = done.plans[0].steps
        if not out.exists():
            tag_as_generated(out)
        environment = done.environments[0]
        progress.start("export", f"writing {out}")
        exported = export.write(
            out,
            Installation(done.entries[python.key].tree, python.series),
            [done.entries[step.key] for step in recipes if not step.prebuilt],
            done.toolchain.libraries if done.toolchain else None,
            None if environment.sanitizer.compares_threads else environment.python,
        )
        progress.finish("export", "written")
    return done.result, exported
