"""Times SmolLM2-135M on a matrix unit beside an exact pass, and compares the bits of the instruction sets."""

import argparse
import hashlib
import sys
import time
from typing import Any

import numpy as np
import torch
import transformers

import halfulp

from .footprint import SMOLLM2

MOST_TIMES_EXACT = 30


def main() -> int:
    kernels = [name for name in halfulp.available_kernels() if name != "spec"]
    parser = argparse.ArgumentParser(prog="./dev unit-speed", description=__doc__)
    parser.add_argument("--unit", default="h100")
    parser.add_argument("--operands", default="native")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--threads", type=int, default=1, help="0 is all cores")
    parser.add_argument("--kernels", nargs="+", default=kernels, choices=kernels, help="the first is judged")
    arguments = parser.parse_args()

    module = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, dtype=getattr(torch, arguments.dtype), num_hidden_layers=arguments.layers, use_cache=False
    )
    ids = torch.randint(module.config.vocab_size, (1, arguments.tokens), generator=torch.manual_seed(0))
    model = halfulp.from_torch(module, {"input_ids": ids})

    def timed(numerics: Any, kernels: Any) -> tuple[float, str]:
        start = time.process_time()
        outputs = model.run(
            {"input_ids": ids}, numerics=numerics, kernels=kernels, threads=arguments.threads, progress=False
        )
        seconds = time.process_time() - start
        return seconds, hashlib.sha256(np.asarray(outputs["logits"]).tobytes()).hexdigest()[:16]

    print(f"{'numerics':10} {'kernels':8} {'CPU seconds':>11} {'times exact':>11}  logits")
    exact, digest = min(timed("exact", arguments.kernels[0]) for _ in range(2))
    print(f"{'exact':10} {arguments.kernels[0]:8} {exact:11.2f} {1:11.1f}  {digest}", flush=True)
    results = []
    for name in arguments.kernels:
        seconds, digest = timed(halfulp.Emulated(unit=arguments.unit, operands=arguments.operands), name)
        print(f"{arguments.unit:10} {name:8} {seconds:11.2f} {seconds / exact:11.1f}  {digest}", flush=True)
        results.append((seconds, digest))
    agree = len({digest for _, digest in results}) == 1
    in_time = results[0][0] <= MOST_TIMES_EXACT * exact
    print(f"the bits {'agree' if agree else 'DIFFER'}")
    print(f"the time is {'within' if in_time else 'OVER'} {MOST_TIMES_EXACT} times exact")
    return 0 if agree and in_time else 1


if __name__ == "__main__":
    sys.exit(main())
