"""How the build stages tell the command line what they are doing, without printing."""


class Progress:
    """Ignores everything; the command line overrides it. Called from several threads."""

    def start(self, step: str, doing: str) -> None:
        """A step begins."""

    def line(self, step: str, text: str) -> None:
        """The latest output of a running step."""

    def finish(self, step: str, status: str) -> None:
        """A step ends, or had nothing to do."""

    def note(self, text: str) -> None:
        """Something that the user may want to know."""

    def warn(self, text: str) -> None:
        """Something went wrong, and the work goes on."""
