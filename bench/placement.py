"""Plants faults in a layer of a pretrained language model, and says where `check` places each.

The exit status is 1 if an honest copy does not pass, or a fault is not placed in its layer.
"""

import argparse
import copy
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import transformers

import halfulp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 128
TEXT = (
    "The ferry left the harbour at six, an hour before the fog lifted. Most of the passengers were nurses "
    "and builders on their way to the island, and they slept against the windows with their coats on. The "
    "captain, who had made the crossing every day for twenty-three years, steered by the bell on the "
    "northern buoy. Halfway across, the engine began to knock. He slowed to four knots, sent the deckhand "
    "below with a torch, and told nobody else. It turned out to be a loose bolt on the fuel pump, which "
    "took ten minutes to tighten. They tied up only a little late, and the first thing that anyone said "
    "to him was that the coffee had been cold again."
)


class _Steeper(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * 1.05


def _give_attention(layer: Any, **arguments: Any) -> None:
    layer.self_attn.register_forward_pre_hook(
        lambda _, given, named: (given, named | arguments), with_kwargs=True
    )


def other_scale(layer: Any, _: Any) -> None:
    layer.self_attn.scaling *= 1.01


def other_activation(layer: Any, _: Any) -> None:
    layer.mlp.act_fn.register_forward_hook(lambda _, __, y: y * 1.02)


def other_theta(layer: Any, model: Any) -> None:
    config = copy.deepcopy(model.config)
    config.rope_parameters["rope_theta"] *= 1.3
    rotary = type(model.base_model.rotary_emb)(config)
    angles = rotary(torch.empty(0, dtype=model.dtype), torch.arange(TOKENS)[None])
    _give_attention(layer, position_embeddings=angles)


def leaking_mask(layer: Any, _: Any) -> None:
    _give_attention(layer, attention_mask=torch.ones(1, 1, TOKENS, TOKENS, dtype=torch.bool).tril(1))


def other_backward(layer: Any, _: Any) -> None:
    layer.mlp.act_fn.register_forward_hook(lambda _, __, y: _Steeper.apply(y))


FAULTS: dict[str, Callable[[Any, Any], None]] = {
    "scale": other_scale,
    "activation": other_activation,
    "theta": other_theta,
    "mask": leaking_mask,
    "backward": other_backward,
}
HONEST = ("sdpa", "eager", "compiled")


def twin(model: Any) -> Any:
    """A copy on the same weights."""
    return copy.deepcopy(model, {id(each): each for each in model.parameters()})


def against(case: str, model: Any, layers: Sequence[int]) -> Any:
    other = twin(model)
    if case == "eager":
        other.set_attn_implementation("eager")
    for at in layers if case in FAULTS else ():
        FAULTS[case](other.base_model.layers[at], other)
    return torch.compile(other) if case == "compiled" else other


def layer_of(name: str) -> int | None:
    found = re.search(r"layers\.(\d+)", name)
    return int(found[1]) if found else None


def complaints(report: halfulp.Report, layers: Sequence[int]) -> Iterator[str]:
    """`layers` are those with a fault."""
    flagged = {layer_of(each.name) for each in report.findings if each.verdict.is_fault}
    if not layers and not report.passed:
        yield "false alarm"
    if missed := [at for at in layers if at not in flagged]:
        yield f"missed in {missed}"
    if layers and report.first_bad and layer_of(report.first_bad) not in layers:
        yield "misplaced"


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev placement", description=__doc__)
    add, cases = parser.add_argument, [*HONEST, *FAULTS]
    add("--layer", type=int, default=12, help="where the faults are planted")
    add("--every-layer", action="store_true", help="plant each in all layers at once, which are judged apart")
    add("--cases", nargs="+", choices=cases, default=cases, metavar="NAME", help=", ".join(cases))
    add("--gradients", action="store_true", help="judge the honest copies' gradients too")
    add("--depth", type=int, help="keep only this many layers")
    add("-v", "--verbose", action="store_true", help="print each report")
    return parser.parse_args()


def loaded(depth: int | None) -> tuple[Any, dict[str, torch.Tensor]]:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    if depth is not None:
        config = model.config
        model.base_model.layers, config.num_hidden_layers = model.base_model.layers[:depth], depth
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[:, :TOKENS]
    return model, {"input_ids": ids, "labels": ids}


def main() -> int:
    options, failures = parsed(), 0
    model, inputs = loaded(options.depth)
    count = len(model.base_model.layers)
    if not options.every_layer and not 0 <= options.layer < count:
        sys.exit(f"--layer must be from 0 to {count - 1}")
    planted = range(count) if options.every_layer else [options.layer]
    print("| case | verdict | first bad tensor | seconds | outcome |\n|---|---|---|---:|---|")
    for case in options.cases:
        has_gradients = case == "backward" or (options.gradients and case in HONEST)
        other, start = against(case, model, planted), time.perf_counter()
        report = halfulp.check(model, inputs, against=other, grad="loss" if has_gradients else None)
        seconds, found = (
            time.perf_counter() - start,
            list(complaints(report, planted if case in FAULTS else [])),
        )
        outcome = "; ".join(found) or ("placed" if case in FAULTS else "passes")
        print(
            f"| {case} | {report.verdict} | {report.first_bad or ''} | {seconds:.0f} | {outcome} |",
            flush=True,
        )
        if options.verbose:
            print(report.text())
        failures += bool(found)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
