"""The bar that a long call shows in a terminal or a notebook."""

import contextlib
import functools
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

#: In seconds: how long a call runs before it shows a bar, and how often that is drawn.
DELAY = 1.5
INTERVAL = 0.2

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _is_watched(stream: Any) -> bool:
    """Whether a person sees it: in a notebook, or on a terminal."""
    try:
        return type(stream).__module__.startswith("ipykernel") or bool(stream.isatty())
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


class _Bar:
    """A thread draws it, since PyTorch reports nothing while it traces or runs a model."""

    def __init__(self, label: str, elapsed: float) -> None:
        self.label = label
        #: How much of how much is done, if that is known.
        self.count: tuple[int, int] | None = None
        self._start = time.monotonic() - elapsed
        self._stream = sys.stderr
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._draw, name="halfulp progress", daemon=True)

    def show(self) -> None:
        # Without ipywidgets tqdm warns in a notebook, and draws its bar as text.
        with warnings.catch_warnings(action="ignore"):
            from tqdm.auto import tqdm
        self._tqdm = tqdm
        self._thread.start()

    def _draw(self) -> None:
        if self._closed.wait(self._start + DELAY - time.monotonic()):
            return
        # The other end may have gone, which is no reason to stop the work.
        with contextlib.suppress(OSError, ValueError):
            # A terminal may not know its size. tqdm takes that for one with no room.
            bar = self._tqdm(total=1, file=self._stream, leave=False, nrows=24, bar_format="{desc}")
            bar.ncols = 79 if bar.ncols == -1 else bar.ncols
            while not self._closed.is_set():
                elapsed, count = bar.format_interval(time.monotonic() - self._start), self.count
                bar.desc, bar.n = self.label, min(1, count[0] / max(count[1], 1)) if count else 0
                bar.bar_format = ("{desc}: {percentage:3.0f}%|{bar}| " if count else "{desc}: ") + elapsed
                bar.refresh()
                self._closed.wait(INTERVAL)
            bar.n = 1  # or a notebook would keep it, in red
            bar.close()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()


#: That of the outermost call. The calls inside it share it, and show none if it does not.
_current: ContextVar[_Bar | None] = ContextVar("halfulp.progress", default=None)


def begin(label: str, elapsed: float = 0, wanted: bool = True) -> contextlib.ExitStack:
    """Starts a bar unless there is one. Closing the result ends it."""
    ending = contextlib.ExitStack()
    if (outer := _current.get()) is not None:
        ending.callback(setattr, outer, "count", None)
        return ending
    bar = _Bar(label, elapsed)
    if wanted and _is_watched(sys.stderr):
        bar.show()
    ending.callback(bar.close)
    ending.callback(_current.reset, _current.set(bar))
    return ending


def advance(done: int, total: int) -> None:
    if (bar := _current.get()) is not None:
        bar.count = done, total


@contextlib.contextmanager
def phase(label: str) -> Iterator[None]:
    """Names what the call under way is doing, or starts a bar if there is none. It also decorates."""
    with begin(label):
        bar = _current.get()
        assert bar is not None
        outer, bar.label, bar.count = bar.label, label, None
        try:
            yield
        finally:
            bar.label = outer


def shown(label: str) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """For a public function: one bar for all that it does, unless its `progress` is False or a function."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def with_bar(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            with begin(label, wanted=keywords.get("progress") in (None, True)):
                return function(*arguments, **keywords)

        return with_bar

    return decorate
