"""Which axes of the operands go together, as found by asking what shapes are taken."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
#: An operand's name and one of its axes.
Axis: TypeAlias = tuple[str, int]
Takes: TypeAlias = Callable[[Shapes], bool]

#: The most shapes that are tried in one search.
_MOST_TRIES = 150


class Template(NamedTuple):
    #: Small ones that are taken.
    shapes: Shapes
    #: The axes of each have one extent, which may vary.
    groups: list[list[Axis]]
    #: What it has that the user did not say the rule takes, if anything.
    guess: str = ""


def resized(shapes: Shapes, axes: Sequence[Axis], extent: int) -> Shapes:
    return {
        name: tuple(extent if (name, at) in axes else old for at, old in enumerate(shape))
        for name, shape in shapes.items()
    }


def extent_of(shapes: Shapes, group: Sequence[Axis]) -> int:
    name, at = group[0]
    return shapes[name][at]


def _by_extent(shapes: Shapes) -> dict[int, list[Axis]]:
    groups: dict[int, list[Axis]] = {}
    for name, shape in shapes.items():
        for at, extent in enumerate(shape):
            groups.setdefault(extent, []).append((name, at))
    return groups


def as_given(shapes: Shapes, takes: Takes) -> Template:
    """Equal extents stay equal, and a unit axis stays, since it may be there to broadcast."""
    groups = {extent: axes for extent, axes in _by_extent(shapes).items() if extent != 1}
    for extent, axes in sorted(groups.items(), reverse=True):
        unused = (each for each in (4, 6, 8, 10, 12, 16, 32, 64) if each not in _by_extent(shapes))
        smaller = (resized(shapes, axes, each) for each in unused if each < extent)
        shapes = next(filter(takes, smaller), shapes)
    return Template(shapes, list(groups.values()))


def split(template: Template, takes: Takes, guess: str) -> Template:
    """With the smallest groups that can vary alone: a square matrix hides a missing transpose."""
    shapes, tries = template.shapes, itertools.count()
    groups: list[list[Axis]] = []

    def varies(part: Sequence[Axis]) -> bool:
        nonlocal shapes
        # With an extent that is in use, other axes could fit it by chance.
        extent = next(each for each in itertools.count(2, 2) if each not in _by_extent(shapes) and each > 2)
        if next(tries) >= _MOST_TRIES or not takes(other := resized(shapes, part, extent)):
            return False
        shapes = other
        groups.append(list(part))
        return True

    for whole in template.groups:
        rest = list(whole)
        for size in range(1, min(len(whole), 5)):
            for part in itertools.combinations(list(rest), size):
                if set(part) < set(rest) and varies(part):
                    rest = [each for each in rest if each not in part]
        groups.append(rest)
    # A batch of one. Alone, nearly any unit axis could grow, since the others would broadcast.
    for at in range(len(next(iter(shapes.values())))):
        units = [axis for axis in _by_extent(shapes).get(1, []) if axis[1] == at]
        if (next(iter(shapes)), at) in units:
            varies(units)
    return Template(shapes, groups, guess)


def batched(template: Template, takes: Takes) -> Iterator[Template]:
    """With one more leading axis on the operands that start as the first does, or on the first alone."""
    shapes, first = template.shapes, next(iter(template.shapes))
    group = next((each for each in template.groups if (first, 0) in each), [(first, 0)])
    sharing = [name for name, at in group if at == 0 and len(shapes[name]) >= len(shapes[first]) - 1]
    # With an extent that is in use, a reference that reads its axes otherwise could fit by chance.
    extent = next(each for each in itertools.count(2) if each not in _by_extent(shapes))
    for names in ([sharing] if sharing == [first] else [sharing, [first]]) if len(shapes[first]) > 1 else []:
        longer = {name: (extent, *shape) if name in names else shape for name, shape in shapes.items()}
        if takes(longer):
            groups = [[(name, at + (name in names)) for name, at in each] for each in template.groups]
            yield Template(longer, [[(name, 0) for name in names], *groups], "one more leading axis")
            return


def cubes(names: Sequence[str], rank: int) -> Iterator[Shapes]:
    """Shapes whose extents are all 4. The first operand has that rank, and at first all have."""
    others = itertools.product(dict.fromkeys([rank, 1, 2, 0, 3, 4]), repeat=len(names) - 1)
    by_likeness = sorted(itertools.islice(others, 6**4), key=lambda ranks: len({rank, *ranks}))
    for ranks in by_likeness[: _MOST_TRIES // 4]:
        yield {name: (4,) * each for name, each in zip(names, (rank, *ranks), strict=True)}
