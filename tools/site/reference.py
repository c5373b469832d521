"""The reference, as Markdown, from the docstrings of the public modules.

Many functions are made or wrapped as their modules load, so this reads objects and not source.
"""

import enum
import importlib
import inspect
import re

import griffe

from tests.public import PATHS
from tests.signatures import is_ours, members, public

SECTIONS = {
    "Arrays": ("numpy", "lax", "random", "nn", "ops", "image"),
    "SciPy": ("scipy",),
    "Experimental": ("experimental", "example_libraries"),
    "For libraries": ("api_util", "core", "extend", "interpreters"),
}
# The distributions share one page.
STATS = ".scipy.stats"
PROSE_OR_CODE = re.compile(r"(?s)```.*?```|`[^`]*`|([<*]|\]\()")
EXAMPLE = re.compile(r"(?m)^ *>>> .*(?:\n.+)*")

NAMES = {}
for _name, _value in public():
    NAMES.setdefault(f".{_name}".rpartition(".")[0], {})[_name.rpartition(".")[2]] = _value


def sections():
    """For each heading of the navigation, its pages and the module of each."""
    found = {"Core": {}, **{title: {} for title in SECTIONS}}
    for path in sorted(PATHS):
        if path in NAMES and not path.startswith(f"{STATS}."):
            package = f"{path}.".split(".")[1]
            title = next((x for x, names in SECTIONS.items() if package in names), "Core")
            found[title][f"reference/spile{path}.md"] = path
    return found


def prose(text):
    """Docstrings mark code as Markdown does, and mean all else as plain text."""
    text = EXAMPLE.sub(lambda match: f"```pycon\n{inspect.cleandoc(chr(10) + match[0])}\n```", text)
    escapes = {"<": "&lt;", "*": r"\*", "](": r"\]("}
    return PROSE_OR_CODE.sub(lambda match: escapes.get(match[1], match[0]), text)


def item(entry):
    name = getattr(entry, "name", "") or entry.annotation
    return f"- {f'`{name}`: ' if name else ''}{prose(' '.join(entry.description.split()))}"


def described(text):
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    parts = []
    for section in griffe.Docstring(text).parse("google", trim_doctest_flags=True, **options):
        title = f"**{(section.title or section.kind.value).capitalize()}**"
        match section.kind.value:
            case "text":
                parts.append(prose(section.value))
            case "examples":
                parts += [title, *[prose(text) for _, text in section.value]]
            case "admonition":
                parts += [title, prose(section.value.description)]
            case "returns" | "yields":
                parts += [f"{title} {prose(x.description)}" for x in section.value]
            case _:
                parts += [title, "\n".join(map(item, section.value))]
    return parts


class Shown(str):
    __repr__ = str.__str__


def default(value):
    text = repr(value)
    return Shown(getattr(value, "__name__", "...") if text.startswith("<") else text)


def signature(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return inspect.Signature(
        [
            p.replace(
                annotation=p.empty, default=p.empty if p.default is p.empty else default(p.default)
            )
            for p in parameters
            if p.name != "self"
        ]
    )


def docstring(value):
    """Its own, and not that of its class or of a base from elsewhere."""
    text = getattr(value, "__doc__", None)
    return text if isinstance(text, str) and text != type(value).__doc__ else ""


def entry(owner, name, value, level):
    parts = [f"{'#' * level} `{name}` {{ #{owner}.{name} }}"]
    if not isinstance(value, enum.EnumMeta) and (found := signature(value)) is not None:
        parts.append(f"```{{ .python .signature }}\n{owner}.{name}{found}\n```")
    is_method = level > 2 and inspect.ismethoddescriptor(value)  # NumPy's functions pass for those.
    if isinstance(value, property) or is_ours(value) or is_method:
        parts += described(docstring(value))
    elif home := getattr(value, "__module__", None):
        parts.append(f"This comes from `{home.partition('.')[0]}`.")
    if inspect.isclass(value):
        inner = {member: getattr(value, member) for member in members(value)}
        parts += entries(f"{owner}.{name}", inner, level + 1, "Other members")
    return parts


def entries(owner, values, level, label):
    """An entry for each that has something to say, after a list of the rest."""
    is_function = lambda x: callable(x) and (level < 3 or owner.startswith(f"spile{STATS}."))
    told = {name: x for name, x in values.items() if is_function(x) or docstring(x)}
    rest = ", ".join(f"`{name}`" for name in values if name not in told)
    parts = [f"{label}: {rest}."] if rest else []
    names = sorted(told, key=lambda name: inspect.isclass(told[name]))  # Functions come first.
    return parts + [part for name in names for part in entry(owner, name, told[name], level)]


def page(path):
    parts = [f"# spile{path}", *described(importlib.import_module(f"spile{path}").__doc__ or "")]
    parts += entries(f"spile{path}", NAMES[path], 2, "Constants and other objects")
    for inner in PATHS if path == STATS else ():
        if inner.startswith(f"{STATS}."):
            parts.append(f"## `{inner.rpartition('.')[2]}`")
            parts += described(importlib.import_module(f"spile{inner}").__doc__ or "")
            parts += entries(f"spile{inner}", NAMES[inner], 3, "Constants")
    return "\n\n".join(parts)
