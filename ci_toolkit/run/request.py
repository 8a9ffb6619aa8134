"""What `repro` will need to know of a run, without any secret."""

import os

from ci_toolkit.redaction import redact
from ci_toolkit.run.inputs import CallerInputs
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.secrecy import is_secret
from ci_toolkit.spec.model import RECORDED, Request, Spec
from ci_toolkit.spec.values import with_texts_changed
from ci_toolkit.textfile import storable


def request_for(spec: Spec, inputs: CallerInputs) -> Request:
    def public(text: str) -> str:
        return storable(redact(text, inputs.secrets))

    def unless_secret(variables: dict[str, str | None]) -> dict[str, str | None]:
        # A masked value would be a wrong one. Without any, `repro` takes the caller's.
        return {
            name: text if text == public(text or "") and not is_secret(name, text or "") else None
            for name, text in variables.items()
            if name not in sanitizer_named(spec.sanitizer).variables
        }

    target = spec.target or "."
    spec = spec.replace(
        target=os.path.relpath(target) if os.path.isabs(target) else target,
        env=unless_secret(spec.env),
        build_env=unless_secret(spec.build_env),
    )
    return Request.model_validate(
        {
            one.name: with_texts_changed(
                getattr(spec, one.name), public if one.secret else storable
            )
            for one in RECORDED
        }
    )
