"""The trials of kernels as Markdown. Every case that halfulp gets wrong is named."""

from collections.abc import Callable, Iterable, Sequence

from .trials import ERRORS, Trial
from .truth import RULES

GROUPS = ("honest", "owed", "faint")
Trials = Sequence[Trial]


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|---{'|---:' * (len(columns) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def print_names(
    title: str, trials: Iterable[Trial], note: Callable[[Trial], str] = lambda t: t.answer.verdict
) -> None:
    lines = [f"- {trial.label}: {note(trial)}" for trial in trials]
    print(f"\n{title}: {len(lines)}", *lines, sep="\n")


def count(trials: Trials, verdict: str) -> int:
    return sum(trial.answer.verdict == verdict for trial in trials)


def print_mistakes(trials: Trials) -> None:
    print_names("False alarms", (t for t in trials if t.is_false_alarm))
    print_names(
        "Misses", (t for t in trials if t.is_miss), lambda t: f"{t.answer.verdict} at {t.excess:.3g}x"
    )


def print_kernels(trials: Trials) -> None:
    def cells(part: Trials) -> list[int]:
        rules = [sum(rule in trial.flagged_by for trial in part) for rule in RULES]
        return [len(part), sum(trial.answer.is_fault for trial in part), count(part, "inconclusive"), *rules]

    columns = ["kernels", "halfulp", "inconclusive", *RULES]
    for title, dtypes in (("bf16 and f16", ("bf16", "f16")), ("f32", ("f32",))):
        groups = {group: [t for t in trials if t.group == group and t.dtype in dtypes] for group in GROUPS}
        if not any(groups.values()):
            continue
        # Each cell has the three groups, so that a family takes one line.
        print_table(
            [f"flagged in {title}: {' / '.join(GROUPS)}", *columns],
            (
                [name, *(" / ".join(map(str, cell)) for cell in zip(*by_group, strict=True))]
                for name in dict.fromkeys(trial.family for trial in trials)
                for by_group in [[cells([t for t in part if t.family == name]) for part in groups.values()]]
            ),
        )
        print_table(
            [f"flagged in {title}", *columns], ([group, *cells(part)] for group, part in groups.items())
        )
    print_mistakes(trials)


def print_spellings(trials: Trials) -> None:
    parts = {
        name: [t for t in trials if t.variant == name] for name in dict.fromkeys(t.variant for t in trials)
    }
    print_table(
        ["reference", "kernels", "other verdict than under the plain one", "false alarms", "misses"],
        (
            [
                name,
                len(part),
                sum(t.answer.verdict != t.plain for t in part),
                sum(t.is_false_alarm for t in part),
                sum(t.is_miss for t in part),
            ]
            for name, part in parts.items()
        ),
    )
    changed = (trial for trial in trials if trial.answer.verdict != trial.plain)
    print_names("Changed by the spelling", changed, lambda t: f"{t.plain} became {t.answer.verdict}")


def print_fused(trials: Trials) -> None:
    titles = ("fused kernels", "eager, with twice their error or more", "other eager kernels")
    verdicts = ("ok", "inconclusive", "imprecise", "wrong")
    parts = ([trial for trial in trials if trial.group == group] for group in GROUPS)
    print_table(
        ['precision="fused"', "kernels", *verdicts],
        (
            [title, len(part), *(count(part, each) for each in verdicts)]
            for title, part in zip(titles, parts, strict=True)
        ),
    )
    print_mistakes(trials)
    print_names("Called wrong for their rounding", (t for t in trials if t.answer.verdict == "wrong"))


def print_diagnosis(trials: Trials) -> None:
    def row(title: str, part: Trials) -> list[object]:
        named = [trial for trial in part if trial.answer.causes]
        wrong = sum(bool(trial.invented) for trial in named)
        known, flagged = sum(bool(t.causes) for t in part), sum(t.answer.is_fault for t in part)
        return [title, len(part), known, flagged, len(named), len(named) - wrong, wrong]

    kinds = sorted({(trial.kind, trial.dtype) for trial in trials})
    parts = {
        f"{kind}, {dtype}": [t for t in trials if (t.kind, t.dtype) == (kind, dtype)] for kind, dtype in kinds
    }
    print_table(
        ["faults", "planted", "of a known cause", "flagged", "given a cause", "rightly", "wrongly"],
        [*(row(title, part) for title, part in parts.items()), row("all", trials)],
    )
    print_names("Wrong causes", (t for t in trials if t.invented), lambda t: ", ".join(sorted(t.invented)))
    print_names(
        "Other causes, named for tensors after the first bad one",
        (t for t in trials if t.answer.other_causes - t.causes),
        lambda t: ", ".join(sorted(t.answer.other_causes - t.causes)),
    )


def print_floors(trials: Trials) -> None:
    parts = {form: [trial for trial in trials if trial.variant == form] for form in ERRORS} | {
        "all": list(trials)
    }
    print_table(
        ["an error of `smallest_visible`", "trials", "did not pass", "of those, inconclusive"],
        (
            [
                form,
                len(part),
                len(part) - count(part, "ok") - count(part, "refused"),
                count(part, "inconclusive"),
            ]
            for form, part in parts.items()
        ),
    )
    print_names(
        "Passed or refused",
        (t for t in trials if t.answer.verdict in ("ok", "refused")),
        lambda t: f"{t.excess:.2f} of the floor in all",
    )
