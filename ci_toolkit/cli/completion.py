"""`ci-toolkit completion`."""

import click

_PROGRAM = "ci-toolkit"
# Set by the printed script, which makes click complete the line and exit.
_VARIABLE = "_CI_TOOLKIT_COMPLETE"


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    Examples:
      eval "$(ci-toolkit completion bash)"      in ~/.bashrc
      eval "$(ci-toolkit completion zsh)"       in ~/.zshrc, after compinit
      ci-toolkit completion fish | source       in ~/.config/fish/config.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, _PROGRAM, _VARIABLE).source())
