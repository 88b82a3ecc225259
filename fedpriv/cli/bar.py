"""The progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from fedpriv.experiment.progress import Progress
from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.results import Result
from fedpriv.results.summary import RoundLine


class Bar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("setting up", total=None, status="")

    def start(self, label: str, rounds: int) -> None:
        self._display.reset(self._task, total=rounds, description=label, status="")
        if not self._display.console.is_terminal:
            self._display.console.print(f"{label}: {rounds} rounds", markup=False)

    def round(self, line: RoundLine) -> None:
        self._display.update(self._task, completed=line.round)
        if line.accuracy is not None or line.r2 is not None:
            quality = f"R² {line.r2:.3g}" if line.accuracy is None else f"accuracy {line.accuracy:.1%}"
            spent = "" if line.epsilon is None else f"  epsilon {epsilon_text(line.epsilon)}"
            self._display.update(self._task, status=quality + spent)

    def stage(self, activity: str) -> None:
        self._display.update(self._task, status=f"{activity} ...", visible=True)

    def note(self, text: str) -> None:
        self._display.console.print(text, markup=False, emoji=False, soft_wrap=True)

    def lane(self) -> Progress:
        self._display.update(self._task, description="", status="", visible=False)
        return Bar(self._display)

    def close_lane(self, lane: Progress) -> None:
        assert isinstance(lane, Bar)
        self._display.remove_task(lane._task)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that a table can be printed."""
        shown = [task.id for task in self._display.tasks if task.visible]
        for task in shown:  # or else the display, as it starts again, erases as many lines as it had
            self._display.update(task, visible=False)
        self._display.stop()
        yield
        for task in shown:
            self._display.update(task, visible=True)
        self._display.start()


@contextmanager
def progress_bar() -> Iterator[Bar]:
    console = Console(stderr=True, highlight=False)
    columns = (
        *(bars.TextColumn("{task.description}", markup=False), bars.BarColumn(20), "round", bars.MofNCompleteColumn()),
        *(bars.TextColumn("{task.fields[status]}", markup=False), bars.TimeRemainingColumn(), "left"),
    )
    quiet = not console.is_terminal
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=quiet) as display:
        yield Bar(display)


def show(result: Result) -> None:
    from fedpriv.cli import display  # it brings the report and pandas, which round 1 need not wait for

    display.show(result)
