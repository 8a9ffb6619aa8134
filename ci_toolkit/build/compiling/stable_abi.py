"""Builds what is written for the stable ABI, which free-threaded Python does not have."""

import sysconfig
from pathlib import Path

from ci_toolkit.build.layout import Installation, rewrite


def retagged(wheel: Path, series: str) -> Path:
    """A wheel that was built here fits this Python, whatever tag its project insists on."""
    name, *tag = wheel.stem.rsplit("-", 3)
    python, platform = f"cp{series.replace('.', '')}", sysconfig.get_platform().replace("-", "_")
    if tag[1:2] in ([], ["none"], [f"{python}t"]):
        return wheel
    return wheel.rename(wheel.with_stem(f"{name}-{python}-{python}t-{platform}"))


def avoid_limited_api(env: Installation) -> dict[str, str]:
    """Changes the build's own copy of the headers, and gives the variables for setuptools."""
    header, settings = env.include / "Python.h", env.prefix / "setuptools.cfg"
    undone = b"#undef Py_LIMITED_API\n#undef CYTHON_LIMITED_API\n#line 1\n"
    rewrite(header, undone + header.read_bytes())
    settings.write_text("[bdist_wheel]\npy_limited_api =\n")
    return {"DIST_EXTRA_CONFIG": str(settings)}
