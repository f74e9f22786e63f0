"""Trains a small classifier data-parallel on a local Dask cluster.

Each worker sums the gradients of its micro-batches exactly, and the sums are merged. So the weights have the
same bits for any number of workers, when one is killed, and when the run is resumed from a checkpoint.
"""

import argparse
import contextlib
import logging
import os
import signal
import time

import dask
import distributed
import numpy as np

import halfulp

MICRO_BATCHES, ROWS, WIDTHS = 8, 32, (2, 32, 32, 3)
SEED = halfulp.Seed(1)


def classifier(rows):
    """For batches of that many rows. Its parameters go by name to one of any other size."""
    tape = halfulp.Tape()
    values = tape.input("points", (rows, WIDTHS[0]))
    for layer, (inner, outer) in enumerate(zip(WIDTHS, WIDTHS[1:], strict=False)):
        weight = tape.parameter(f"{layer}.weight", SEED.fork(layer).kaiming_uniform((outer, inner)))
        bias = tape.parameter(f"{layer}.bias", np.zeros(outer, np.float32))
        values = halfulp.linear(halfulp.gelu(values) if layer else values, weight, bias)
    logits = tape.output(values, "logits")
    tape.output(halfulp.cross_entropy(logits, tape.input("labels", (rows,), "i64")), "loss")
    return tape.seal()


def rings(seed, rows):
    """Points of a square, each labelled by which of three rings of about equal area it lies in."""
    points = seed.uniform((rows, 2), -2, 2)
    x, y = points.T
    return {"points": points, "labels": np.digitize(x * x + y * y, [1.7, 3.4])}


def gradients_of(network, parameters, step, micro_batches):
    """One task. It depends on its arguments alone, so Dask may run it anywhere, and more than once."""
    total = halfulp.GradientAccumulator(parameters)
    for number in micro_batches:
        batch = rings(SEED.fork("data").fork(step).fork(number), ROWS)
        total.add(network.run(batch, parameters=parameters, threads=1).backward("loss"))
    return total


def optimizer(step):
    return halfulp.AdamW(rate=0.03 / (1 + step / 30))


def evaluation(training):
    batch = rings(SEED.fork("test"), 1000)
    run = classifier(1000).run(batch, parameters=training.parameters())
    accuracy = np.mean(run["logits"].argmax(1) == batch["labels"])
    return f"step {training.steps}: test loss {run['loss']:.4f}, accuracy {accuracy:.1%}"


def kill_a_worker(client, parts):
    """While it holds a finished sum that no other has, which Dask must then compute again."""
    distributed.wait(parts)
    (address,) = client.who_has(parts)[parts[0].key]
    process = client.run(os.getpid, workers=[address])[address]
    os.kill(process, signal.SIGKILL)
    print(f"killed process {process}, which held {parts[0].key}")
    # A worker that was sent to fetch from the dead one would retry until its connection timed out.
    while address in client.nthreads():
        time.sleep(0.05)


def train(client, network, training, options):
    shares = [range(first, MICRO_BATCHES, options.workers) for first in range(options.workers)]
    while training.steps < options.steps:
        step, parameters = training.steps, training.parameters()
        parts = [client.submit(gradients_of, network, parameters, step, share) for share in shares]
        if step == options.kill_at:
            kill_a_worker(client, parts)
            client.wait_for_workers(options.workers)
        # `sum` leaves the parts as they are, as a task must.
        total = client.submit(sum, parts).result()
        training = training.step(optimizer(step), total.mean())
        if training.steps % 25 == 0 or training.steps == options.steps:
            print(evaluation(training), flush=True)
            if options.checkpoint:
                training.save(options.checkpoint)
    return training


@contextlib.contextmanager
def local_cluster(workers):
    """Of processes, which listen on loopback alone and serve no pages."""
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # The default of 30 seconds is too short for a busy machine.
        "distributed.comm.timeouts.connect": "5 minutes",
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # With no dashboard the scheduler still opens a port for HTTP, and would compete for 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, choices=range(1, MICRO_BATCHES + 1))
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="kill a worker after this many steps")
    parser.add_argument("--checkpoint", metavar="FILE", help="written every 25 steps; resumed if it exists")
    options = parser.parse_args()

    network = classifier(ROWS)
    if options.checkpoint and os.path.exists(options.checkpoint):
        training = halfulp.Training.load(options.checkpoint, network)
    else:
        training = halfulp.Training(network)
    first = training.steps
    if options.steps < first:
        parser.error(f"the checkpoint has {first} steps already; give at least that many --steps")
    if options.kill_at is not None and not first <= options.kill_at < options.steps:
        parser.error(f"--kill-at must be at least {first}, and below --steps")
    print(evaluation(training), flush=True)
    with local_cluster(options.workers) as cluster, distributed.Client(cluster) as client:
        training = train(client, network, training, options)
    print("weights:", halfulp.digest(training.parameters()))


if __name__ == "__main__":
    main()
