"""What a verdict on a pretrained language model costs, in forward passes."""

import functools
from typing import Any

import halfulp
from halfulp.judging import import_subject
from halfulp.pytorch.importing import source_of

from .rows import EXACT, Contenders, Goal, Row, Table

CHECK, LOGITS = "check", "logits"


def _prepare(every_module: bool, threads: int) -> Contenders:
    """The import and PyTorch's own run are not timed."""
    from .placement import loaded

    module, given = loaded(depth=None)
    module.config.use_cache = False
    inputs = {"input_ids": given["input_ids"]}
    captured = halfulp.capture(module, inputs)
    dump = {name: halfulp.array(captured[name]) for name in (captured if every_module else [LOGITS])}
    # As `check` imports a module, so that what each layer reads has a name too.
    source = source_of(module, inputs)
    source.names_inputs = True
    model = import_subject(source, inputs, is_judged=True).model
    network, feeds = model.bind(inputs)
    plan = network.plan(LOGITS, "exact")

    def forward(**execution: Any) -> object:
        return plan.run(feeds, threads=threads, **execution)

    def check() -> None:
        report = halfulp.check(network, feeds, against=dump, threads=threads)
        # A time means nothing unless all was judged, and a failure takes other work.
        if not report.passed or len(report.findings) != len(dump):
            raise AssertionError(report.text())

    return {EXACT: forward, CHECK: check}


def tables() -> list[Table]:
    return [
        Table(
            f"Check, {title}",
            (Goal("÷ exact", (EXACT,), limit, CHECK),),
            [Row("SmolLM2-135M in bf16", functools.partial(_prepare, every_module))],
        )
        for title, every_module, limit in (("every module supplied", True, 4), ("logits alone", False, 8))
    ]
