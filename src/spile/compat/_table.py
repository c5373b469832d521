"""Which modules and names JAX has. `tools/list_jax_names.py` writes the files in `_names/`.

A module's name stands on a line of its own, and the indented lines below it list its names:

    jax.numpy
     class: finfo                    # Or exception, function, value, annotation or typevar.
     members finfo: bits eps         # The public attributes of a class.
     from jax._src.lax: abs mod=rem  # Objects whose home is another module, with their name there.
     module: np=numpy

`reference.txt` is of the release that spile follows, and `later.txt` has what was added since.
"""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from typing import NamedTuple

Place = tuple[str, str]  # A module, and a name in it.


class Entry(NamedTuple):
    kind: str  # "from" for an object whose home is elsewhere.
    home: Place  # Of the kind "module", that module and no name.
    is_later: bool


@functools.cache
def _sections(is_later: bool) -> dict[str, str]:
    """The lines of each module, which are parsed only when a name in it is asked for."""
    file = "later.txt" if is_later else "reference.txt"
    with open(os.path.join(os.path.dirname(__file__), "_names", file), encoding="utf-8") as table:
        _, *sections = re.split(r"\n(?=j)", table.read().rstrip("\n"))
    return dict(section.partition("\n")[::2] for section in sections)


def _pairs(words: str) -> list[tuple[str, str]]:
    return [(word.partition("=")[0], word.rpartition("=")[2]) for word in words.split()]


def modules() -> list[str]:
    """The modules of the reference release."""
    return list(_sections(False))


def has_module(module: str) -> bool:
    return module in _sections(False) or module in _sections(True)


def is_later_module(module: str) -> bool:
    return module not in _sections(False)


@functools.cache
def entries(module: str) -> dict[str, Entry]:
    found = {}
    for is_later in (True, False):
        for line in _sections(is_later).get(module, "").splitlines():
            heading, _, words = line.partition(":")
            kind, _, source = heading.strip().partition(" ")
            for name, own in _pairs(words) if kind != "members" else ():
                home = (own, "") if kind == "module" else (source or module, own)
                found[name] = Entry(kind, home, is_later)
    return found


def members(home: Place) -> list[str]:
    lines = "\n".join(_sections(is_later).get(home[0], "") for is_later in (False, True))
    match = re.search(rf"^ members {home[1]}:(.*)", lines, re.MULTILINE)
    return match[1].split() if match else []


@functools.cache
def _borrowers() -> dict[str, list[tuple[str, str]]]:
    """For each module, the others that hold objects of its, with the words that list those."""
    found = defaultdict(list)
    for is_later in (False, True):
        for module, lines in _sections(is_later).items():
            for source, words in re.findall(r" from (jax\S*):(.*)", lines):
                found[source].append((module, words))
    return found


@functools.cache
def _borrowed(source: str) -> dict[str, list[Place]]:
    found = defaultdict(list)
    for module, words in _borrowers().get(source, ()):
        for name, own in _pairs(words):
            found[own].append((module, name))
    return found


def places(home: Place) -> list[Place]:
    """Every name under which JAX offers one object."""
    return [home, *_borrowed(home[0]).get(home[1], ())]
