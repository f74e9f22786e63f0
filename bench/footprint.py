"""The memory that `check` takes on whole language models and long attention. Linux only."""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .resident import status_bytes

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: What PyTorch does alone, and the same under `check`, which gives a report.
Case = tuple[Callable[[], object], Callable[[], Any]]


def _tokens(vocabulary: int, count: int) -> Any:
    import torch

    return torch.randint(vocabulary, (1, count), generator=torch.Generator().manual_seed(0))


def training(arguments: argparse.Namespace) -> Case:
    """A training step of SmolLM2-135M: every layer's result and every gradient."""
    import torch
    import transformers

    import halfulp

    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.bfloat16)
    text = (Path(__file__).parents[1] / "README.md").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(text[:4000], return_tensors="pt").input_ids
    inputs = {"input_ids": ids[:, :128], "labels": ids[:, :128]}

    def step() -> None:
        model(**inputs).loss.backward()
        model.zero_grad()

    return step, lambda: halfulp.check(model, inputs, against="torch", grad="loss")


def _write_llama(folder: Path, layers: int) -> None:
    """A shard for each layer, so that the model is never in memory."""
    import safetensors.torch
    import torch
    import transformers

    config = transformers.LlamaConfig(num_hidden_layers=layers, dtype="bfloat16")
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {
            name: each.shape for name, each in transformers.LlamaForCausalLM(config).state_dict().items()
        }
    shards = {name: f"{name.split('.')[2] if '.layers.' in name else 'ends'}.safetensors" for name in shapes}
    generator = torch.Generator().manual_seed(0)

    # To draw each weight anew would take minutes. They are runs of one sequence, from random places.
    numbers = torch.normal(0, 0.02, (2**24 + 43,), generator=generator).bfloat16()

    def weight(shape: Any) -> Any:
        moved = numbers.roll(int(torch.randint(len(numbers), (), generator=generator)))
        values = moved.repeat(-(-shape.numel() // len(moved)))[: shape.numel()].view(shape)
        return values + 1 if len(shape) == 1 else values

    for shard in dict.fromkeys(shards.values()):
        tensors = {name: weight(shapes[name]) for name in shapes if shards[name] == shard}
        safetensors.torch.save_file(tensors, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def llama(arguments: argparse.Namespace) -> Case:
    """A seeded model of Llama-7B's shape at 128 tokens, layer by layer, from mapped files."""
    import torch
    import transformers

    import halfulp

    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.folder, dtype=torch.bfloat16)
    inputs = {"input_ids": _tokens(model.config.vocab_size, 128)}
    return torch.no_grad()(lambda: model(**inputs)), lambda: halfulp.check(model, inputs, against="torch")


def _attention(arguments: argparse.Namespace, gradients: bool) -> Case:
    import torch

    from halfulp.testing import assert_correct

    generator = torch.Generator().manual_seed(0)
    shape = 1, arguments.heads, arguments.tokens, 64
    inputs = tuple(torch.randn(shape, generator=generator).bfloat16().requires_grad_() for _ in "qkv")

    def kernel(q: Any, k: Any, v: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def run() -> None:
        result = kernel(*inputs)
        if gradients:
            torch.autograd.grad(result, inputs, result)

    return run, lambda: assert_correct(kernel, kernel, inputs, gradients=gradients)


def attention(arguments: argparse.Namespace) -> Case:
    """PyTorch's causal attention, with heads of 64."""
    return _attention(arguments, False)


def attention_backward(arguments: argparse.Namespace) -> Case:
    """The same with its three gradients."""
    return _attention(arguments, True)


CASES = {case.__name__: case for case in (training, llama, attention, attention_backward)}


def _run(name: str, arguments: argparse.Namespace, parent: Connection) -> None:
    alone, checked = CASES[name](arguments)
    alone()
    parent.send(None)
    parent.recv()
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    report = checked()
    after = resource.getrusage(resource.RUSAGE_SELF)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    parent.send((report.verdict, len(report.findings), time.perf_counter() - start, seconds))
    if not report:
        print(report)


def _peaks(name: str, arguments: argparse.Namespace) -> Iterator[tuple[int, Any]]:
    """Of anonymous memory, which leaves out mapped files. Linux keeps no peak of it, so this samples."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(name, arguments, theirs))
    process.start()
    theirs.close()
    for is_last in (False, True):
        peak = 0
        while not ours.poll(0.005):
            peak = max(peak, status_bytes("RssAnon", process.pid))
        yield peak, ours.recv()
        if not is_last:
            ours.send(None)
    process.join()


def main() -> None:
    cases = "\n".join(f"  {name}: {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        "./dev footprint", None, __doc__, f"cases, all in bf16:\n{cases}", (), argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument(
        "--layers", type=int, default=32, help="of llama; each takes 405 MB of temporary files"
    )
    parser.add_argument("--tokens", type=int, default=8192, help="of attention")
    parser.add_argument("--heads", type=int, default=2, help="of attention")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    print("| case | verdict | tensors | PyTorch alone, MB | more for `check`, MB | seconds | CPU seconds |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as arguments.folder:
            if name == "llama":
                _write_llama(Path(arguments.folder), arguments.layers)
            (alone, _), (peak, (verdict, tensors, seconds, busy)) = _peaks(name, arguments)
        sizes = f"{alone / 1e6:,.0f} | {(peak - alone) / 1e6:,.0f}"
        print(f"| {name} | {verdict} | {tensors:,} | {sizes} | {seconds:.0f} | {busy:.0f} |", flush=True)


if __name__ == "__main__":
    main()
