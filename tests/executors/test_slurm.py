import pytest

from ci_toolkit.errors import InputError
from ci_toolkit.executors.slurm import parse_states, sbatch_options


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["--partition=debug", "--mem=8G"], ["--partition=debug", "--mem=8G"]),
        (["partition=debug", "exclusive"], ["--partition=debug", "--exclusive"]),
        (["-p debug -c 4"], ["-p", "debug", "-c", "4"]),
        (["-A", "physics"], ["-A", "physics"]),
        (["--exclusive", "time=10"], ["--exclusive", "--time=10"]),
        (["--comment='two words'"], ["--comment=two words"]),
        ([" "], []),
    ],
)
def test_sbatch_options_as_people_type_them(given, words):
    assert sbatch_options(given) == words


@pytest.mark.parametrize("option", ["--array=1-3", "-a1-3", "output=x", "-W", "--wrap x", "'open"])
def test_options_that_would_take_the_array_out_of_our_hands_are_refused(option):
    with pytest.raises(InputError, match="--sbatch"):
        sbatch_options([option])


def test_states_tell_a_result_from_a_loss():
    listing = """\
1               FAILED                          256             NonZeroExitCode
2               FAILED                          9               JobLaunchFailure
3               NODE_FAIL                       0               NodeDown
4               TIMEOUT                         33280           TimeLimit
5               PENDING                         0               Nodes required for job are DOWN
6               COMPLETING                      0               None
"""
    states = parse_states(listing)
    endings = [state.ending(shard) for shard, state in states.items() if state.has_ended]
    assert [(ending.status, ending.worth_retrying) for ending in endings] == [
        (1, True),
        (-9, True),
        (None, True),
        (None, False),
    ]
    assert endings[1].cause == "stopped by SIGKILL"
    assert (states[5].reason, states[6].reason) == ("Nodes required for job are DOWN", "")
