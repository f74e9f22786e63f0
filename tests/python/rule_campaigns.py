"""Campaigns on every rule of torch_rules.py and jax_rules.py, for the figures in docs/fuzz-python.md."""

import argparse
import statistics
import time

import jax_rules
import torch_rules

import halfulp


def campaigns(module, seeds, cases):
    counts, seconds = {"right": 0, "wrong": 0}, []
    pairs = module.MUTANTS | module.LIBRARY
    for seed in seeds:
        for name, pair in pairs.items():
            for side, rule, count in (("right", pair.right, cases), ("wrong", pair.wrong, None)):
                start = time.process_time()
                report = halfulp.fuzz(
                    rule, pair.reference, pair.inputs, seed=seed, cases=count, strict=pair.strict
                )
                seconds += [time.process_time() - start] * (side == "right")
                if bool(report) != (side == "right"):
                    counts[side] += 1
                    print(f"{name}, {side}, seed {seed}:\n{report}\n", flush=True)
    print(
        f"{module.__name__}: {len(pairs)} pairs, {len(seeds)} seeds, {counts['right']} false alarms, "
        f"{counts['wrong']} misses; a pass takes {statistics.median(seconds):.1f} s, "
        f"at most {max(seconds):.1f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--cases", type=int, help="for each right rule")
    options = parser.parse_args()
    for module in (torch_rules, jax_rules):
        campaigns(module, options.seeds, options.cases)
