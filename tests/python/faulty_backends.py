"""Backends for a campaign's worker to import. Each is halfulp itself, but for one operation."""

import os
import time

import numpy as np


def honest(job):
    run = job.network.run(job.feeds, threads=1)
    results = {name: run[name] for name in job.value_names()}
    if job.grad is not None:
        results |= {f"grad/{name}": each for name, each in run.vjp(job.grad, job.cotangent).items()}
    return results


def troubled(job):
    operations = {node.operation: node for node in job.network.nodes}
    if "erfc" in operations:
        os.kill(os.getpid(), 9)
    if "asinh" in operations:
        raise RuntimeError("no asinh today")
    if "expm1" in operations:
        raise NotImplementedError
    results = honest(job)
    if "sqrt" in operations:
        name = operations["sqrt"].name
        results[name] = np.full_like(results[name], -1)
    return results


def _with_gelu(job, gelu):
    results = honest(job)
    run = job.network.run(job.feeds, threads=1)
    for node in job.network.nodes:
        if node.operation == "gelu":
            x = run[job.network.nodes[node.operands[0]].symbol]
            results[node.name] = gelu(x, results[node.name]).astype(node.dtype)
    return results


def gelu_is_nan_at_minus_infinity(job):
    return _with_gelu(job, lambda x, y: np.where(np.isneginf(x), np.nan, y))


def gelu_is_always_nan(job):
    return _with_gelu(job, lambda x, y: np.full_like(y, np.nan))


def stuck(job):
    if any(node.operation == "recip" for node in job.network.nodes):
        time.sleep(3600)
    return honest(job)


def signing(job):
    with open(os.environ["PROCESS_LOG"], "a") as log:
        print(os.getpid(), file=log)
    return honest(job)
