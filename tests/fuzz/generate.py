"""From a seed to a program."""

import random
from dataclasses import replace
from types import SimpleNamespace

from spile._impl.base import config, dtypes
from tests.fuzz import control, hazards  # noqa: F401 (they add operations)
from tests.fuzz.builder import Builder, Kind, N
from tests.fuzz.check import LONG_SUM_ULPS
from tests.fuzz.operations import OPERATIONS, TEMPLATES, from_template
from tests.fuzz.program import Program

TINY = [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8]  # Values in registers.
ODD = [1, 2, 3, 7, 8, 9, 15, 16, 17, 24, 31, 33, 40]  # Vectors with tails.
LARGE = [3, 16, 33, 64, 65, 100, 128, 129, 255, 300, 1000, 4099, 70_001]  # Tiles and threads.
PROMOTABLE = dtypes.ALL - dtypes.FLOAT8S
# Those that the compiler has had for its own variables, or that mean something to it or to C.
NAMES = "n at0 at0 at1 i0 n0 tile chunk lane block first only steps while_steps mod int é".split()
FOCUSES = [
    *[hazards.index] * 5,
    *[hazards.idle_batch_elements, hazards.long_chain] * 2,
    hazards.reduce_masked,
    hazards.accumulate,
    hazards.foreign_primitive,
]


def focus_of(seed):
    """Every third program is built around one kind of hazard."""
    return FOCUSES[seed // 3 % len(FOCUSES)] if seed % 3 == 2 else None


def generate(seed):
    rng, focus = random.Random(f"settings {seed}"), focus_of(seed)
    if focus in (hazards.accumulate, hazards.idle_batch_elements):
        return _alone(seed, rng, focus)
    sizes, max_elements = rng.choices([(TINY, 600), (ODD, 20_000), (LARGE, 300_000)], [4, 4, 2])[0]
    palette = [rng.choice(sizes) for _ in range(3)]
    batches = [2, 3, 5, 16, 37] if sizes is TINY else [1, 2, 3]
    depth = rng.choices([0, 1, 2, 3], [10, 6, 3, 0 if sizes is LARGE else 1])[0]
    transforms = [
        rng.choice(["grad", "grad", "jvp", *rng.choices(batches, k=2)]) for _ in range(depth)
    ]
    is_symbolic = rng.random() < (0.3 if focus is hazards.index else 0 if focus else 0.12)
    symbol_sizes = (rng.choice([n for n in sizes if 1 < n < 400]), 1) if is_symbolic else ()
    if focus is hazards.reduce_masked:
        transforms = transforms[:1]
    if focus in (hazards.long_chain, hazards.foreign_primitive):
        transforms = rng.choice([[], ["grad"], ["grad"], [2], [2, "grad"]])
    x64 = rng.random() < 0.3

    # Each template has its turn, so that a short campaign reaches them all.
    template = TEMPLATES[(seed - seed // 3) % len(TEMPLATES)]
    setting = SimpleNamespace(transforms=transforms, is_symbolic=symbol_sizes, depth=0)
    if not (focus or template[3](setting)):
        transforms, symbol_sizes = [], ()
    # An exact one is best seen alone, on inputs with special values.
    is_plain = template[1] is not Kind.ROUNDED and rng.random() < 0.7
    is_plain |= focus is hazards.long_chain  # It takes long enough by itself.

    with config.enable_x64(x64):
        available = sorted({dtypes.canonicalize(dtype) for dtype in PROMOTABLE}, key=str)
        usual = [dtypes.float64 if x64 else dtypes.float32] * 4 + [dtypes.int32]
        accepted = usual + rng.choices(available, k=rng.choice([0, 2, 6]))
        accepted.append(rng.choice([dtype for dtype in available if dtype in template[0]]))
        accepted += rng.sample([x for x in available if x in dtypes.INTEGERS], 3) if focus else []
        if symbol_sizes:
            palette[0] = N
        b = Builder(seed, palette, accepted, max_elements, max(symbol_sizes, default=1), transforms)
        b.new_input((N, rng.choice([1, 2, 3])) if symbol_sizes else b.shape(2), usual[0])
        if not is_plain:
            b.grow(OPERATIONS, rng.randint(1, 6 - depth))
        count = 3 if focus in (hazards.index, hazards.reduce_masked) else 1
        b.grow({focus or (lambda b: from_template(b, *template)): 1}, count)
        watched = b.locals[-1:]
        if focus is not hazards.long_chain:
            b.grow(OPERATIONS, 1 if focus else rng.randint(1, 6 - depth))

    outputs = [x for x in b.locals if x.name not in b.read or x in watched or rng.random() < 0.08]
    outputs += rng.choices(b.inputs + b.locals, k=rng.random() < 0.1 or not outputs)
    program = Program(
        seed,
        tuple(b.inputs),
        tuple(b.body),
        tuple(outputs),
        tuple(transforms),
        symbol_sizes,
        special_values=not b.is_differentiated and (is_plain or rng.random() < 0.3),
        x64=x64,
        target=rng.choices(["host", "avx2", "wide", "narrow"], [4, 2, 3, 1])[0],
        options=(("name", rng.choice(NAMES)),) if symbol_sizes else (),
    ).pruned()
    if seed % 4 == 1:  # The checks of addresses change the code that LLVM is given.
        program = replace(program, passes=(*program.passes, "unchecked"))
    # Fast math rounds divisions differently, so it is for those that no exact value depends on.
    source = program.main().source()
    if seed % 2 == 0 and " / (" in source and " / 3" not in source:
        return replace(program, passes=(*program.passes, "fast"))
    return replace(program, passes=(*program.passes, "donating")) if seed % 8 == 3 else program


def _alone(seed, rng, focus):
    """A program of one statement, which is held to a standard of its own."""
    is_long = focus is hazards.accumulate
    stacks = [()] if is_long else [("grad",), ("grad", "grad"), ("jvp", "grad")]
    transforms, x64 = rng.choice(stacks), is_long and rng.random() < 0.2
    with config.enable_x64(x64):
        b = Builder(seed, [1], [dtypes.canonicalize(dtypes.float64)], 4_000_000, 1, transforms)
        b.grow({focus: 1}, 1)
    outputs = tuple(b.body[-1].targets)
    options = (("ulps", LONG_SUM_ULPS) if is_long else ("finite", True),)
    program = Program(seed, tuple(b.inputs), tuple(b.body), outputs, transforms, x64=x64)
    # Hasty passes would cut millions of terms into tiles of 64.
    return replace(program, options=options, passes=(True,) if is_long else program.passes)
