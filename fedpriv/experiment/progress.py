"""How a caller follows a run."""

from fedpriv.results.summary import RoundLine


class Progress:
    """Shows nothing. The command line has a subclass that draws a bar."""

    def start(self, label: str, rounds: int) -> None:
        """A run begins."""

    def round(self, line: RoundLine) -> None:
        """A round has been played."""

    def stage(self, activity: str) -> None:
        """Something other than training begins, such as an attack."""

    def note(self, text: str) -> None:
        """Something that the user should know, such as what the data's reader understood."""

    def lane(self) -> "Progress":
        """For one of several runs that go side by side. By default their calls all come here, interleaved."""
        return self

    def close_lane(self, lane: "Progress") -> None:
        """That run has ended."""
