"""What can be said against a test run before anything is built."""

from ci_toolkit.executors.slurm import require_slurm, sbatch_options
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.report.document import load_baseline
from ci_toolkit.run import outfolder
from ci_toolkit.run.inputs import read_inputs
from ci_toolkit.spec.model import Spec


def check(spec: Spec) -> Baseline | None:
    """Refuses what a run would refuse, before the build has taken its minutes."""
    read_inputs(spec)
    outfolder.check(spec.out)
    if spec.executor == "slurm":
        sbatch_options(spec.sbatch)
        require_slurm()
    return load_baseline(spec.baseline) if spec.baseline else None
