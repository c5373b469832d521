"""Cuts long straight-line code into segments, which keeps LLVM's time linear in its length."""

from __future__ import annotations

import itertools
from collections import Counter

from spile._impl.loops.steps import Block, Nest, Segment, Step

_SEGMENT = 400  # Nests, which LLVM still compiles in about linear time.


def _is_straight(step: Step) -> bool:
    return isinstance(step, Nest) and not step.consumes and step.writes[0].in_registers


def outline(block: Block) -> None:
    """In a long block, make each run of straight-line nests into segments of bounded length."""
    if sum(map(_is_straight, block.steps)) <= 4 * _SEGMENT:
        return  # The loop invariants of a whole block can be hoisted, which is worth a little time.
    readers = Counter([*block.results, *[t for step in block.steps for t in step.reads]])
    steps: list[Step] = []
    for is_straight, group in itertools.groupby(block.steps, _is_straight):
        run = list(group)
        if not is_straight or len(run) < _SEGMENT // 10:
            steps += run
            continue
        for start in range(0, len(run), _SEGMENT):
            nests = [step for step in run[start : start + _SEGMENT] if isinstance(step, Nest)]
            inside = Counter(tensor for nest in nests for tensor in nest.reads)
            made = dict.fromkeys(tensor for nest in nests for tensor in nest.writes)
            reads = [tensor for tensor in inside if tensor not in made]
            steps.append(Segment(nests, reads, [t for t in made if inside[t] < readers[t]]))
    block.steps = steps
