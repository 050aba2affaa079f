"""Identify a function's code, ignoring comments, docstrings, formatting and its own name."""

import ast
import dis
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_NO_EFFECT = ("NOP", "EXTENDED_ARG")
_FIRST_MARKER = 10**7  # beyond the last line of any real file


class Names(NamedTuple):
    """What a function's code refers to by name."""

    every: frozenset[str]  # with attributes
    globals: frozenset[str]
    imports: frozenset[str]


def canonical_code(code: CodeType) -> str:
    """Return the function's normalised source or, if that is unavailable, its bytecode.

    Source is the same in every Python version, but the file may have been edited since it was
    imported. So it is used only if it compiles to the bytecode that is really running.
    """
    linecache.checkcache(code.co_filename)
    bytecode = _bytecode(code)
    return _definitions("".join(linecache.getlines(code.co_filename))).get(bytecode, bytecode)


def names_in(code: CodeType) -> Names:
    instructions = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
    return Names(
        frozenset(name for inner in _nested(code) for name in inner.co_names),
        frozenset(i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(i.argval for i in instructions if i.opname == "IMPORT_NAME"),
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


def _bytecode(code: CodeType) -> str:
    """Return the parameters and instructions, without anything that depends on line numbers."""
    steps: list[dis.Instruction] = []
    numbers = {}
    for step in dis.get_instructions(code):
        numbers[step.offset] = len(steps)
        if step.opname not in _NO_EFFECT:
            steps.append(step)

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return numbers[step.argval]
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if inspect.iscode(value):
            return _bytecode(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else value

    return repr((inspect.getargs(code), [(step.opname, argument(step)) for step in steps]))


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[str, str]:
    """Map the bytecode of each function in a file to its normalised source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            functions = _mark_functions(tree)
            compiled = compile(tree, "<encoder>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    _WithoutDocstrings().visit(tree)
    definitions = {}
    for code in _nested(compiled):
        if node := functions.get(code.co_firstlineno):
            body = node.body if isinstance(node.body, list) else [node.body]
            lines = [repr(inspect.getargs(code)), *map(ast.unparse, body)]
            definitions[_bytecode(code)] = "\n".join(lines)
    return definitions


def _mark_functions(tree: ast.AST) -> dict[int, ast.FunctionDef | ast.Lambda]:
    """Give each function a line number of its own, by which its compiled code can be found."""
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    for marker, node in enumerate(nodes, _FIRST_MARKER):
        first = next(iter(getattr(node, "decorator_list", ())), node)
        first.lineno, first.end_lineno = marker, marker + 1
    return dict(enumerate(nodes, _FIRST_MARKER))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def source_of(function: Any) -> str:
    """Return the source of a function or of a callable's class, or a substitute if it has none.

    Checkpoints without a fingerprint have this text in their digest, so it must not change.
    """
    target = function.func if isinstance(function, functools.partial) else function
    function = inspect.unwrap(target)
    owner = function if inspect.isroutine(function) else type(function)
    try:
        return inspect.getsource(owner)
    except (OSError, TypeError):  # typed at a prompt, or built in
        code = getattr(function, "__code__", None)
        if not code:
            return str(owner.__qualname__)
        constants = [value for value in code.co_consts if not inspect.iscode(value)]
        return repr((code.co_code, constants, code.co_names))
