"""Writes the references of the Python and the C interface into docs/, from the package and from halfulp.h."""

import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import halfulp

ROOT = Path(__file__).resolve().parent.parent
GENERATED = "`./dev docs` writes this page from the code, and a test fails if it is out of date."


def call_of(name: str, function: Any) -> str:
    """Without the annotations, which an editor shows better."""
    signature = inspect.signature(function)
    shown = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(shown)}"


def as_markdown(text: str) -> str:
    """Outside code, it would take <name> for a tag and stars for emphasis."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or "\\" + found[0], text)


def own_doc(thing: Any) -> str:
    return as_markdown(inspect.cleandoc(thing.__doc__ or ""))


def members_of(kind: type) -> Iterator[str]:
    bases = [each for each in reversed(kind.__mro__) if each.__module__.startswith("halfulp")]
    members = {name: member for base in bases for name, member in vars(base).items() if name[0] != "_"}
    for name, member in members.items():
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            shown, doc = call_of(name, getattr(kind, name)), own_doc(getattr(kind, name))
        elif isinstance(member, property):
            shown, doc = name, own_doc(member)
        else:
            continue
        yield f"- `{shown}`" + (f": {' '.join(doc.split())}" if doc else "")


def entry_of(name: str, thing: Any) -> str:
    is_class = inspect.isclass(thing)
    # Objects that only the engine makes take its handles.
    is_called = not is_class or (
        inspect.isfunction(vars(thing).get("__init__")) and "handle" not in call_of(name, thing)
    )
    parts = [f"### {name}", f"`{call_of(name, thing)}`" if is_called else "", own_doc(thing)]
    return "\n\n".join(filter(None, [*parts, "\n".join(members_of(thing)) if is_class else ""]))


def section_of(module: ModuleType) -> str:
    things = {name: getattr(module, name) for name in module.__all__ if name not in halfulp.ops.__all__}
    errors = {
        name: each
        for name, each in things.items()
        if inspect.isclass(each) and issubclass(each, halfulp.Error)
    }
    entries = [
        entry_of(name, each)
        for name, each in sorted(things.items(), key=lambda item: (item[0][0].isupper(), item[0]))
        if (inspect.isfunction(each) or inspect.isclass(each)) and name not in errors
    ]
    if errors:
        entries.append(
            "### Errors\n\n" + "\n".join(f"- `{name}`: {own_doc(each)}" for name, each in errors.items())
        )
    return "\n\n".join([f"## {module.__name__}", *entries])


def python_page() -> str:
    introduction = (
        f"# Python reference\n\n{GENERATED}\n[python.md](python.md) shows the package in use, and "
        "[operations.md](operations.md) lists the functions on values."
    )
    return "\n\n".join([introduction, *map(section_of, (halfulp, halfulp.testing, halfulp.backends))]) + "\n"


def prose_of(comment: str) -> str:
    return re.sub(r"(?m)^ ?/?\* ?| ?\*/$", "", comment).strip()


def c_page() -> str:
    header = (ROOT / "include/halfulp/halfulp.h").read_text()
    opening = header[: header.index("*/") + 2].split("\n", 1)[1]
    body = header[header.index("typedef") : header.index("/* NOLINTEND")]
    body = re.sub(r"(?ms)^(static inline [^{]*) \{\n.*?^\}", r"\1;", body)
    # A comment of one line that stands alone heads a section.
    first, *rest = re.split(r"\n\n/\* (.*) \*/\n\n", body)
    parts = [f"# C reference\n\n{GENERATED}\n[c.md](c.md) shows the interface in use.", prose_of(opening)]
    for heading, code in zip(["Statuses.", *rest[::2]], [first, *rest[1::2]], strict=True):
        title, _, remark = heading.partition(". ")
        parts += [f"## {title.rstrip('.')}", remark, f"```c\n{code.strip()}\n```"]
    return "\n\n".join(filter(None, parts)) + "\n"


PAGES = {"reference-python.md": python_page, "reference-c.md": c_page}

if __name__ == "__main__":
    for page, text_of in PAGES.items():
        (Path(sys.argv[1]) / page).write_text(text_of())
