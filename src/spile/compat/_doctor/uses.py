"""Reads from a syntax tree which modules it imports, and which names of JAX's it uses."""

from __future__ import annotations

import ast
from typing import NamedTuple

from spile.compat import _table

Scope = dict[str, str]  # The dotted name in JAX that each variable stands for.
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Use(NamedTuple):
    line: int
    name: str
    keywords: tuple[str, ...] = ()  # If it is called: the keywords,
    text: str | None = None  # and the first argument, if that is a string.


def is_jax(module: str) -> bool:
    return module.partition(".")[0] in ("jax", "jaxlib")


class Reader:
    """Follows variables by their scopes, and not along the flow of control."""

    def __init__(self, package: str) -> None:
        self._package = package
        self.imports: list[str] = []  # Some are names in a module, and no modules themselves.
        self.uses: list[Use] = []

    def read(self, tree: ast.AST) -> None:
        # Functions come after the scope around them, whose later imports they can see.
        scopes: list[tuple[ast.AST, Scope]] = [(tree, {})]
        for root, outer in scopes:
            scope, pending = self._scope_of(root, outer), list(ast.iter_child_nodes(root))[::-1]
            while pending:
                node = pending.pop()
                if isinstance(node, _FUNCTIONS):
                    scopes.append((node, scope))
                else:
                    pending += self._visit(node, scope)[::-1]

    @staticmethod
    def _scope_of(node: ast.AST, outer: Scope) -> Scope:
        if not outer or not isinstance(node, _FUNCTIONS):
            return dict(outer)
        local = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        local |= {x.id for x in ast.walk(node) if type(x) is ast.Name and type(x.ctx) is ast.Store}
        return {name: dotted for name, dotted in outer.items() if name not in local}

    def _visit(self, node: ast.AST, scope: Scope) -> list[ast.AST]:
        """Note what a node does itself, and give those of its children that remain to be read."""
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self._import(alias, alias.name, scope, top, alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            self._import_from(node, scope)
        elif isinstance(node, ast.Call) and (name := _dotted(node.func, scope)):
            keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
            first = getattr(node.args[0], "value", None) if node.args else None
            self.uses.append(
                Use(node.lineno, name, keywords, first if type(first) is str else None)
            )
            return [*node.args, *node.keywords]
        elif isinstance(node, (ast.Attribute, ast.Name)) and type(node.ctx) is ast.Load:
            if name := _dotted(node, scope):
                self.uses.append(Use(node.lineno, name))
                return []
        elif isinstance(node, ast.Assign) and (name := _dotted(node.value, scope)):
            scope.update({x.id: name for x in node.targets if isinstance(x, ast.Name)})
        return list(ast.iter_child_nodes(node))

    def _import(self, alias: ast.alias, name: str, scope: Scope, variable: str, bound: str) -> None:
        if is_jax(name):
            self.uses.append(Use(alias.lineno, name))
            scope[alias.asname or variable] = bound
        else:
            self.imports.append(name)

    def _import_from(self, node: ast.ImportFrom, scope: Scope) -> None:
        parents = self._package.split(".")
        base = parents[: max(len(parents) + 1 - node.level, 0)] if node.level else []
        module = ".".join(filter(None, [*base, node.module]))
        for alias in node.names:
            if alias.name != "*":
                name = f"{module}.{alias.name}".lstrip(".")
                self._import(alias, name, scope, alias.name, name)
            elif is_jax(module):
                self.uses.append(Use(alias.lineno, module))
                offered = (name for name in _table.entries(module) if name[0] != "_")
                scope.update({name: f"{module}.{name}" for name in offered})
            else:
                self.imports.append(module)


def _dotted(node: ast.AST, scope: Scope) -> str | None:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id in scope:
        return ".".join([scope[node.id], *reversed(parts)])
    return None
