"""Peak memory, each figure from a fresh process. Linux only."""

import multiprocessing

import torch

from .models import MODELS, halfulp_plans, torch_call
from .resident import growth
from .rows import EXACT, TORCH_F32, TORCH_F64

ROWS = {
    f"{name}, {title}": (name, backward)
    for name in MODELS
    for title, backward in (("observed", False), ("training", True))
}
COLUMNS = ("f32 weights", "live set", EXACT, TORCH_F32, TORCH_F64)


def _measure(name: str, backward: bool, contender: str, threads: int) -> tuple[int, int, int]:
    """The bytes of the weights, of the plan's live set, and of the growth in running."""
    model = MODELS[name]
    if contender == EXACT:
        plan_for, run = halfulp_plans(model, backward)
        plan = plan_for("exact")
        weights = sum(array.nbytes for array in plan.network.parameters().values())
        return weights, plan.peak_bytes, growth(lambda: run("exact", threads=threads))
    torch.set_num_threads(threads)
    module = model.load_module().to(torch.float32 if contender == TORCH_F32 else torch.float64)
    weights = sum(parameter.nbytes for parameter in module.parameters())
    return weights, 0, growth(torch_call(model, module, backward))


def figures(row: str, threads: int) -> list[str]:
    """In MB. A contender's figure is its weights and its growth together."""
    # Each process is forked from one that has imported the libraries, which takes longer than measuring.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "transformers.modeling_utils"])
    measured = []
    for contender in COLUMNS[2:]:
        with context.Pool(1) as process:
            measured.append(process.apply(_measure, (*ROWS[row], contender, threads)))
    sizes = [*measured[0][:2], *(weights + grown for weights, _, grown in measured)]
    return [f"{size / 1e6:,.1f}" for size in sizes]
