"""From plots to image files, on several cores: drawing takes most of a report's time."""

import concurrent.futures
import contextlib
import gc
import io
import multiprocessing
import signal
import warnings
from collections.abc import Collection, Iterator, Sequence

from matplotlib import figure, layout_engine, style
from matplotlib.backends import backend_agg

from haloperf.errors import HaloperfError
from haloperf.report.html import section
from haloperf.system import machine

_DOTS_PER_INCH = 130
_MOST_PROCESSES = 4  # Reports are made on login nodes.
_SLOW = ("verdict", "scaling", "partition")
_inherited: list[section.Plot] = []


@contextlib.contextmanager
def in_parallel(
    plots: Sequence[section.Plot], formats: Collection[str]
) -> Iterator[Iterator[tuple[str, dict[str, bytes]]]]:
    """Start drawing, and yield each plot's title and files in order. Plots cannot be pickled, so workers are forked."""
    _inherited[:] = plots
    count, context = min(_MOST_PROCESSES, len(machine.usable_cpus())), multiprocessing.get_context("fork")
    pool = concurrent.futures.ProcessPoolExecutor(count, context, _prepare)
    try:
        order = sorted(range(len(plots)), key=lambda number: plots[number].name not in _SLOW)
        started = {number: pool.submit(_rendered, number, formats) for number in order}
        yield (started[number].result() for number in range(len(plots)))
    except concurrent.futures.BrokenExecutor as error:
        raise HaloperfError("A process that drew the plots was killed, perhaps for lack of memory.") from error
    finally:
        pool.shutdown(cancel_futures=True)
        _inherited.clear()


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # Or each collection walks, and so copies, all that was inherited.


def _rendered(number: int, formats: Collection[str]) -> tuple[str, dict[str, bytes]]:
    """Draw with matplotlib's defaults: a user's own may ask for TeX, which would run on the names."""
    plot, files = _inherited[number], {}
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page's tables have such a name as text.
        picture = figure.Figure(plot.size_inches, _DOTS_PER_INCH)
        backend_agg.FigureCanvasAgg(picture)  # One renderer for the layout and the file measures each text once.
        plot.on(ax := picture.subplots())
        # Attached to the figure, this would make each save draw everything twice.
        layout_engine.TightLayoutEngine().execute(picture)
        for image_format in formats:
            picture.savefig(content := io.BytesIO(), format=image_format)
            files[image_format] = content.getvalue()
    return ax.get_title("left").replace(r"\$", "$").replace("\n", " "), files
