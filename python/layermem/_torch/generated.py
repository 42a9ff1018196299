"""Adds calls of callbacks/torch/compiled.cpp to the Python that Inductor and torch.fx generate, in memory only."""

import ast
import math
import re
from collections.abc import Container, Iterator
from types import CodeType
from typing import Any

from layermem._torch import native

HOOKS = ("before_value", "after_new_buffer", "after_reused_buffer")


def instrument(functions: list[Any], source: str, values: list[str], weights: Container[str] = ()) -> None:
    """Each assignment to one of the variables `values` first tells its place in that list. Lines keep their numbers."""
    by_name = {function.__name__: function for function in functions}
    tree, rewriter = ast.parse(source), _Rewriter(source, values, weights)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name in by_name:
            rewriter.visit(node)
    for code in _codes(compile(tree, functions[0].__code__.co_filename, "exec", dont_inherit=True)):
        if (function := by_name.get(code.co_name)) and function.__code__.co_varnames == code.co_varnames:
            function.__globals__.update({f"layermem_{name}": getattr(native.functions(), name) for name in HOOKS})
            function.__code__ = code


class _Rewriter(ast.NodeTransformer):
    def __init__(self, source: str, values: list[str], weights: Container[str]) -> None:
        self._lines, self._weights = source.split("\n"), weights
        self._numbers = {name: number for number, name in enumerate(values)}

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        name, line = getattr(node.targets[0], "id", ""), self._lines[node.lineno - 1]
        is_reused = line.endswith("# reuse")
        if name not in self._numbers or not (is_reused or isinstance(node.value, ast.Call)):
            return [node]
        statements = [_statement(f"layermem_before_value({self._numbers[name]})", node), node]
        is_new = re.match(r"\s*\w+ = empty_strided", line) and (name in self._weights or not _is_small(line))
        if is_reused or is_new:
            statements.append(
                _statement(f"layermem_after_{'reused' if is_reused else 'new'}_buffer({name}._cdata)", node)
            )
        return statements


def _is_small(line: str) -> bool:
    """Too small to get a shape, which takes 256 KiB."""
    found = re.search(r"empty_strided\w*\(\(([\d, ]*)\), .*torch\.\D+(\d*)\)", line)
    return found is not None and math.prod(map(int, re.findall(r"\d+", found[1]))) * int(found[2] or 8) < 1 << 21


def _statement(text: str, place: ast.stmt) -> ast.stmt:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes(constant)
