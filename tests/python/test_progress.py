"""A long call shows a bar to a person, and to nobody else."""

import contextlib
import fcntl
import io
import os
import pty
import struct
import sys
import termios
import threading
import time

import numpy as np
import pytest

import halfulp as hu
from halfulp import progress

X = np.float32([1, 2])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "INTERVAL", 0.005)


@contextlib.contextmanager
def terminal(size=(24, 80)):
    """Gives a function that tells what standard error has shown so far."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    os.set_blocking(ours, False)
    seen = bytearray()

    def screen():
        with contextlib.suppress(BlockingIOError):
            while True:
                seen.extend(os.read(ours, 1 << 16))
        return seen.decode(errors="replace")

    with open(theirs, "w") as stream, contextlib.redirect_stderr(stream):
        yield screen
    os.close(ours)


def wait_for(text, screen):
    for _ in range(6000):
        if text in screen():
            return
        time.sleep(0.005)
    raise AssertionError(f"{text!r} is not in {screen()!r}")


def is_drawing():
    return any(each.name == "halfulp progress" for each in threading.enumerate())


def network_that_calls(rule):
    """A rule is Python that runs in the middle of a backward pass. Each has its own, so each is called."""

    def slowly(g, x):
        time.sleep(0.06)
        rule()
        return g

    tape = hu.Tape()
    value = tape.input("x", (2,))
    for step in range(3):
        value = hu.Recipe(f"same{step}", lambda x: x * 1, [slowly])(value)
    tape.output(value.sum(), "loss")
    return tape.seal()


@pytest.mark.parametrize("size", [(24, 80), (0, 0)], ids=["sized", "of no size"])
def test_a_backward_pass_shows_how_far_it_is_and_leaves_nothing(size):
    calls = []
    with terminal(size) as screen:

        def rule():
            calls.append(None)
            if len(calls) > 1:
                wait_for("%|", screen)

        network_that_calls(rule).forward({"x": X}).backward("loss")
        assert "differentiating: " in screen() and "\n" not in screen() and screen().endswith(" \r")
    assert len(calls) == 3 and not is_drawing()


def test_check_shows_a_bar_while_the_backend_runs():
    tape = hu.Tape()
    tape.output(-tape.input("x", (2,)), "y")
    with terminal() as screen:

        def backend(job):
            wait_for("running the backend: 00:0", screen)
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            hu.check(tape.seal(), X, backend)
    assert not is_drawing()


@pytest.mark.parametrize("choice", [False, lambda done, total: None], ids=["off", "function"])
def test_false_or_a_function_takes_the_bars_place_in_all_that_a_call_does(choice):
    drawn = []

    def backend(job):
        run = network_that_calls(lambda: drawn.append(is_drawing())).forward({"x": X})
        return {"loss": run["loss"], "grad/x": run.backward("loss")["x"]}

    with terminal() as screen:
        network = network_that_calls(lambda: drawn.append(is_drawing()))
        network.forward({"x": X}).backward("loss", progress=choice)
        assert hu.check(network, X, backend, grad="loss", progress=choice)
        assert len(drawn) >= 6 and not any(drawn) and screen() == ""


@pytest.mark.parametrize("stream", [io.StringIO(), None], ids=["file", "none"])
def test_a_file_gets_nothing(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    drawn = []
    network_that_calls(lambda: drawn.append(is_drawing())).forward({"x": X}).backward("loss")
    assert drawn == [False] * 3 and not (stream and stream.getvalue())


def test_a_short_call_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 600)
    with terminal() as screen:
        network_that_calls(lambda: None).forward({"x": X}).backward("loss")
        assert screen() == "" and not is_drawing()
