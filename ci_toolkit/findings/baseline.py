"""An earlier report, whose findings are known and no longer fail a run."""

from collections.abc import Mapping

from pydantic import Field

from ci_toolkit.events import Record
from ci_toolkit.findings.model import Checked


class KnownPlace(Record):
    function: str = ""
    file: str = ""
    path: str = ""
    generated: str = ""

    @property
    def compiled(self) -> str:
        """The file that the sanitizer named."""
        return self.generated.rpartition(":")[0] or self.file


class KnownFinding(Record):
    """Only the id is needed, so that people can trim a baseline before they commit it."""

    id: str
    kind: str = ""
    tool: str = ""
    status: str = "new"
    functions: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    locations: tuple[KnownPlace, ...] = ()  # tell it from a race in another file's namesake
    touched: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # and on other memory


KnownFindings = Mapping[str, KnownFinding]


class KnownExploration(Record):
    ran_out: bool = False
    pairs_left_out: dict[str, int] = Field(default_factory=dict)


class Baseline(Record):
    findings: tuple[KnownFinding, ...]
    checked: Checked | None = None  # says which functions there were
    explored: KnownExploration | None = None

    @property
    def by_id(self) -> KnownFindings:
        return {finding.id.strip().lower(): finding for finding in self.findings}
