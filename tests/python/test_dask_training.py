"""examples/dask_training.py ends on the weights of a plain loop, whatever happens to its cluster."""

import argparse
import contextlib
import functools
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import distributed
import psutil

import halfulp

example = importlib.import_module("examples.dask_training")
NETWORK, STEPS = example.classifier(example.ROWS), 6


@functools.cache
def trained_here(steps):
    training = halfulp.Training(NETWORK)
    for step in range(steps):
        total = example.gradients_of(NETWORK, training.parameters(), step, range(example.MICRO_BATCHES))
        training = training.step(example.optimizer(step), total.mean())
    return training


def digest_after(steps):
    return halfulp.digest(trained_here(steps).parameters())


def test_it_learns_and_prints_what_the_manual_shows():
    before, after = (example.evaluation(trained_here(steps)) for steps in (0, 100))
    assert float(re.search(r"([\d.]+)%", before)[1]) < 50
    assert float(re.search(r"([\d.]+)%", after)[1]) > 95
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    assert f"{after}\nweights: {digest_after(100)}\n" in manual


def listening():
    """The addresses on which this process and its children listen."""
    addresses = set()
    for process in (psutil.Process(), *psutil.Process().children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            addresses |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return addresses


def test_one_two_and_four_workers_agree_when_some_are_killed_and_listen_on_loopback_alone(capsys):
    earlier = listening()
    with example.local_cluster(1) as cluster, distributed.Client(cluster) as client:
        for workers, kill_at in [(1, 2), (2, None), (4, 3)]:
            cluster.scale(workers)
            client.wait_for_workers(workers)
            before = set(client.run(os.getpid).values())
            options = argparse.Namespace(workers=workers, steps=STEPS, kill_at=kill_at, checkpoint=None)
            training = example.train(client, NETWORK, trained_here(0), options)
            assert halfulp.digest(training.parameters()) == digest_after(STEPS)
            killed = set(map(int, re.findall(r"killed process (\d+)", capsys.readouterr().out)))
            assert killed == before - set(client.run(os.getpid).values())
            assert len(killed) == (kill_at is not None)
        assert {address.ip for address in listening() - earlier} == {"127.0.0.1"}
        assert not cluster.scheduler.http_application.applications


def test_the_program_goes_on_from_a_checkpoint_and_leaves_one(tmp_path):
    checkpoint, expected = tmp_path / "checkpoint", tmp_path / "expected"
    trained_here(2).save(checkpoint)
    trained_here(STEPS).save(expected)
    command = [
        sys.executable,
        example.__file__,
        "--workers=1",
        f"--steps={STEPS}",
        "--checkpoint",
        checkpoint,
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(halfulp.__file__).parents[1])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("step 2:") and done.stdout.endswith(f"weights: {digest_after(STEPS)}\n")
    assert checkpoint.read_bytes() == expected.read_bytes()
