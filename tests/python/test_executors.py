"""`check(..., executor=)` gives the report of one process."""

import concurrent.futures
import multiprocessing

import distributed
import pytest
import torch
from language_models import build, prefill

import halfulp


@pytest.fixture(scope="module")
def case():
    """A bf16 Llama with one activation 5% off, and its report from this process."""
    model, faulty = build("llama", torch.bfloat16), build("llama", torch.bfloat16)
    faulty.model.layers[1].mlp.act_fn.register_forward_hook(lambda module, inputs, result: result * 1.05)
    inputs = prefill("llama", labels=True)
    tensors = halfulp.capture(faulty, inputs, grad="loss")

    def check(**options):
        return halfulp.check(model, inputs, tensors, grad="loss", seed=5, **options)

    report = check()
    assert report.first_bad == "model.layers.1.mlp.act_fn"
    return check, report


def test_a_dask_cluster_gives_the_same_report(case):
    check, expected = case
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        report = check(executor=client.get_executor())
        jobs = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert report.json() == expected.json()
    assert min(jobs.values()) > 0


def test_a_pool_of_processes_gives_the_same_report(case):
    check, expected = case
    steps = []
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        report = check(executor=pool, progress=lambda done, total: steps.append(done / total))
    assert report.json() == expected.json()
    assert steps == sorted(steps) and steps[-1] == 1 and len(set(steps)) > 10


def test_a_failed_job_stops_the_check_and_cancels_the_others(case):
    class Failing(concurrent.futures.Executor):
        futures = []

        def submit(self, function, *arguments):
            self.futures.append(concurrent.futures.Future())
            if len(self.futures) == 1:
                self.futures[0].set_exception(OSError("the worker is gone"))
            return self.futures[-1]

    with pytest.raises(OSError, match="the worker is gone"):
        case[0](executor=Failing())
    assert len(Failing.futures) > 1 and all(each.cancelled() for each in Failing.futures[1:])


def test_a_number_is_no_executor(case):
    with pytest.raises(halfulp.DTypeError, match="use threads="):
        case[0](executor=4)
