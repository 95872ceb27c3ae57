"""A hash of the code that a job can reach, found by parsing and never by importing.

The unit is the top-level definition, so adding a function or class changes no other job's
hash. In `settings`, it is the class member, since one class serves many jobs: a member counts if
the job can reach its class and uses an attribute of that name. Comments, docstrings, descriptions
of settings, layout and the annotations of functions do not count.
"""

import ast
import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parent.parent
# These cannot change a result, other than through a job's settings and inputs.
NOT_FOLLOWED = tuple(
    f"robustpool.{name}."
    for name in (
        *("runtime", "process", "progress", "errors", "files"),
        *("settings.models.parse_pooling", "settings.magic_words.SELECTIONS"),
    )
)
# Stands for a module's statements that define no name, such as a registration call.
ON_IMPORT = ""

Symbol = tuple[str, str]


@dataclass
class _Module:
    statements: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imports: dict[str, set[str]] = field(default_factory=dict)
    members: dict[str, list[str]] = field(default_factory=dict)


class _Summary(NamedTuple):
    code: str
    names: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@cache
def fingerprint(
    script: Path,
    variants: tuple[str, ...] = (),
    package: Path = PACKAGE,
    classes: frozenset[str] = frozenset(),
) -> str:
    """Hash `script`, the `module:name` entries of `variants`, the dotted `classes` of the job's
    settings, and all that they refer to."""

    def parse(module: str) -> _Module:
        return _parse(source_of(module) or b"", _is_settings(module))

    @cache
    def source_of(module: str) -> bytes | None:
        if module == "__main__":
            return _read(script)
        first, *rest = module.split(".")
        base = package.joinpath(*rest)
        files = (base.with_suffix(".py"), base / "__init__.py") if first == package.name else ()
        return next((code for code in map(_read, files) if code is not None), None)

    def symbols_of(dotted: str) -> list[Symbol]:
        if source_of(dotted) is not None:
            return [(dotted, name) for name in parse(dotted).statements]
        module, _, name = dotted.rpartition(".")
        return [(module, name)] if source_of(module) is not None else []

    pending = symbols_of("__main__")
    for dotted in (*variants, *classes):
        pending += symbols_of(dotted.replace(":", "."))
    reached: dict[Symbol, str] = {}
    attributes: set[str] = set()
    # By attribute name: the members of reached classes that no reached code has used yet.
    unused_members: dict[str, list[Symbol]] = {}
    while pending:
        module_name, name = symbol = pending.pop()
        if symbol in reached or f"{module_name}.{name}.".startswith(NOT_FOLLOWED):
            continue
        module = parse(module_name)
        summary = _summarise(source_of(module_name) or b"", _is_settings(module_name), name)
        imported = sorted(module.imports.get(name, ()))
        reached[symbol] = summary.code + " ".join(imported)
        pending += [(module_name, used) for used in (*summary.names, ON_IMPORT)]
        for dotted in (*imported, *summary.imports):
            pending += symbols_of(dotted)
        for member in module.members.get(name, ()):
            unused_members.setdefault(member, []).append((module_name, f"{name}.{member}"))
        attributes |= summary.attributes
        for member in attributes & unused_members.keys():
            pending += unused_members.pop(member)
    listing = sorted((symbol, code) for symbol, code in reached.items() if code)
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def parse_ahead() -> None:
    """For processes that will be forked from this one. They read the files again, so they still
    see an edit."""
    for file in PACKAGE.rglob("*.py"):
        # A broken file concerns only the jobs that use it.
        with suppress(OSError, SyntaxError):
            source, by_member = file.read_bytes(), file.parent.name == "settings"
            for name in _parse(source, by_member).statements:
                _summarise(source, by_member, name)


def _is_settings(module: str) -> bool:
    return module.split(".")[1:2] == ["settings"]


@cache
def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


@cache
def _parse(source: bytes, by_member: bool) -> _Module:
    module = _Module()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name, dotted in _bindings(statement):
                module.imports.setdefault(name, set()).add(dotted)
        elif not _is_docstring(statement):
            if by_member and isinstance(statement, ast.ClassDef):
                _split_members(statement, module)
            for name in _defined_names(statement, module.statements) or [ON_IMPORT]:
                module.statements.setdefault(name, []).append(statement)
    return module


def _split_members(definition: ast.ClassDef, module: _Module) -> None:
    """Make each member a definition of its own, named `Class.member`."""
    for statement in definition.body:
        for name in _defined_names(statement, ()):
            module.members.setdefault(definition.name, []).append(name)
            module.statements.setdefault(f"{definition.name}.{name}", []).append(statement)
        if isinstance(statement, ast.AnnAssign) and isinstance(call := statement.value, ast.Call):
            call.keywords = [keyword for keyword in call.keywords if keyword.arg != "description"]
            # Its type only validates values, and may name every kind of defence.
            statement.annotation = ast.Constant(None)
    definition.body = []


@cache
def _summarise(source: bytes, by_member: bool, name: str) -> _Summary:
    """A definition's canonical text, and the names, attributes and imports that it uses."""
    nodes: list[ast.AST] = []
    statements = _parse(source, by_member).statements.get(name, [])
    code = "".join(_canonical(statement, nodes) for statement in statements)
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    # `getattr` takes an attribute as a string.
    strings = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return _Summary(
        code,
        frozenset(node.id for node in nodes if isinstance(node, ast.Name)),
        frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
        | {string for string in strings if isinstance(string, str)},
        frozenset(dotted for node in imports for _, dotted in _bindings(node)),
    )


def _canonical(node: object, visited: list[ast.AST]) -> str:
    """Like `ast.dump`, which differs between Python versions where this does not."""
    if isinstance(node, list):
        items = (_canonical(each, visited) for each in node if not _is_docstring(each))
        return f"[{','.join(items)}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    visited.append(node)
    ignored = ["is_lazy", "type_params"]
    if isinstance(node, ast.arg | ast.FunctionDef):
        ignored += ["annotation", "returns"]
    fields = (
        f"{key}={_canonical(value, visited)}"
        for key, value in sorted(ast.iter_fields(node))
        if key not in ignored and value is not None and value != []
    )
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(node: object) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def _bindings(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield alias.asname or alias.name, f"{statement.module}.{alias.name}"
        else:
            yield alias.asname or alias.name.partition(".")[0], alias.name


def _defined_names(statement: ast.stmt, defined: Collection[str]) -> list[str]:
    """An assignment to an item of one of the `defined` names belongs to that name."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    targets: Iterable[ast.expr] = ()
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign):
        targets = [statement.target]
    elif isinstance(statement, ast.TypeAlias):
        targets = [statement.name]
    containers = (target.value for target in targets if isinstance(target, ast.Subscript))
    names = [name.id for name in containers if isinstance(name, ast.Name) and name.id in defined]
    return names + [target.id for target in targets if isinstance(target, ast.Name)]
