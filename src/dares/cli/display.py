"""Progress bars on standard error, and tables on standard output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from dares.shared.io.printing import aligned


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). The bar appears at its first call, on a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, redirect_stdout=False)
    task = bar.add_task(label, total=None)
    tenths = 0

    def update(done: int, total: int) -> None:
        nonlocal tenths
        if console.is_terminal:
            bar.start()
            bar.update(task, completed=done, total=total)
        elif total and 10 * done // total > tenths:
            tenths = 10 * done // total
            console.print(f"{label}: {done:,} of {total:,}", markup=False, highlight=False)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def print_table(rows: Mapping[str, Mapping[str, float]], columns: Mapping[str, str]) -> None:
    """`columns` maps each figure's key to its heading."""
    cells = ([name, *(f"{row[key]:.3f}" for key in columns)] for name, row in rows.items())
    print(aligned([["", *columns.values()], *cells]))
