"""The progress bar of a run."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn


class ProgressBar:
    """Counts iterations, and estimates the time left until convergence is next checked.

    It redraws only when told of progress, so it has no thread that a fork could catch with a lock.
    """

    def __init__(self, title: str, shown: bool) -> None:
        self._progress = Progress(
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True),
            auto_refresh=False,
            speed_estimate_period=120,
            disable=not shown,
        )
        self._task = self._progress.add_task(title, total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def aim(self, done: int, total: int) -> None:
        """Set the goal. What a resumed run did before does not count towards its speed."""
        if self._progress.tasks[0].total != total:
            self._progress.reset(self._task, total=total, completed=done)

    def advance(self, iterations: int) -> None:
        self._progress.update(self._task, advance=iterations, refresh=True)
