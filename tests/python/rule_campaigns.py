"""Campaigns on every rule of torch_rules.py and jax_rules.py, for the figures in docs/fuzz-python.md."""

import argparse
import itertools

import jax_rules
import torch_rules

import halfulp


def campaigns(module, seeds, cases):
    pairs, alarms, misses = module.MUTANTS | module.LIBRARY, 0, 0
    for seed, (name, (reference, right, wrong, inputs, wrt)) in itertools.product(seeds, pairs.items()):
        if not (report := halfulp.fuzz(right, reference, inputs, seed=seed, wrt=wrt, cases=cases)):
            alarms += 1
            print(f"A false alarm for {name}, with seed {seed}:\n{report}\n", flush=True)
        if not halfulp.fuzz(wrong, reference, inputs, seed=seed, wrt=wrt).failures:
            misses += 1
            print(f"A miss of {name}, with seed {seed}", flush=True)
    print(f"{module.__name__}: {len(pairs)} pairs, {alarms} false alarms, {misses} misses", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--cases", type=int, help="for each right rule")
    options = parser.parse_args()
    for module in (torch_rules, jax_rules):
        campaigns(module, options.seeds, options.cases)
