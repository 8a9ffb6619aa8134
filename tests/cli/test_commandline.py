import click
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.cli.commandline import split_words


@click.command("test")
@click.option("--jobs", "-j")
@click.option("--env", multiple=True)
@click.option("--json", is_flag=True)
@click.argument("words", nargs=-1)
def command(**given):
    return given


values = st.text(alphabet="-=j 'é$", max_size=4) | st.sampled_from(["--", "--json", "-j"])
pieces = st.one_of(
    st.tuples(st.sampled_from(["--jobs", "-j", "--env"]), values),
    values.map(lambda value: (f"--env={value}",)),
    st.sampled_from([("--json",), ("-j2",), ("target",)]),
)


@given(st.lists(pieces), st.none() | st.lists(values))
def test_the_command_means_the_same_when_it_is_written_again(head, trailing):
    words = [word for piece in head for word in piece]
    words += [] if trailing is None else ["--", *trailing]
    again = split_words(command, words).words()[1:]
    assert command.main(again, standalone_mode=False) == command.main(words, standalone_mode=False)


def test_options_can_be_replaced_without_touching_what_follows_the_dashes():
    line = split_words(command, ["-j2", "zoo", "--json", "--", "--jobs", "9"])
    changed = line.setting("--jobs", 1).without("--json")
    assert changed.words() == ["test", "--jobs=1", "zoo", "--", "--jobs", "9"]
