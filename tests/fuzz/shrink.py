"""Makes a failing program smaller: its results and statements, then its shapes and settings."""

from dataclasses import replace

from spile._impl.ir.sizes import is_static
from tests.fuzz.program import NAME, SYMBOL, Statement


def shrink(program, still_fails):
    tried = {program.script()}
    while True:
        for candidate in _smaller(program):
            candidate = candidate.pruned()
            if candidate.inputs and (script := candidate.script()) not in tried:
                tried.add(script)
                if still_fails(candidate):
                    program = candidate
                    break
        else:
            return program


def _smaller(program):
    if len(program.passes) > 1:
        yield from (replace(program, passes=(enabled,)) for enabled in reversed(program.passes))
    if len(program.outputs) > 1:
        yield from (replace(program, outputs=(x,)) for x in program.outputs)
        yield from (replace(program, outputs=rest) for rest in _without_one(program.outputs))
    yield from (replace(program, transforms=rest) for rest in _without_one(program.transforms))
    for statement in program.body:
        if not set(statement.targets) & set(program.outputs):
            yield replace(program, outputs=statement.targets)
    for body, inputs in _with_one_cut(program.body):
        yield replace(program, body=body, inputs=program.inputs + inputs)
    yield from _with_smaller_sizes(program)
    yield replace(program, target="host")
    yield replace(program, special_values=False)
    if len(program.symbol_sizes) > 1:
        yield from (replace(program, symbol_sizes=(n,)) for n in program.symbol_sizes)


def _without_one(items):
    return [items[:k] + items[k + 1 :] for k in range(len(items))]


def _with_one_cut(body):
    """Bodies in which one statement, at any depth, takes its results from new inputs."""
    for k in reversed(range(len(body))):
        statement, before, after = body[k], body[:k], body[k + 1 :]
        sizes = [n for x in statement.targets for n in x.shape]
        is_cut = all(NAME.fullmatch(part) for part in statement.expression.split(", "))
        if not is_cut and all(is_static(n) or str(n) == SYMBOL for n in sizes):
            inputs = tuple(replace(x, name=f"a{x.name[1:]}") for x in statement.targets)
            yield (
                (*before, Statement(statement.targets, ", ".join(map(str, inputs))), *after),
                inputs,
            )
        for j, function in enumerate(statement.functions):
            for inner, inputs in _with_one_cut(function.body):
                functions = list(statement.functions)
                functions[j] = replace(function, body=inner)
                yield (*before, replace(statement, functions=tuple(functions)), *after), inputs


def _with_smaller_sizes(program):
    """Statements name the shapes of their operands, so most stay valid when a size is replaced."""
    for size in sorted({n for x in program.inputs for n in x.shape if is_static(n)}, reverse=True):
        for smaller in sorted({n for n in (1, 2, size // 2) if 0 < n < size}):
            inputs = [
                replace(x, shape=tuple(smaller if n == size else n for n in x.shape))
                for x in program.inputs
            ]
            yield replace(program, inputs=tuple(inputs))
