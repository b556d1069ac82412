"""The import rules of docs/architecture.md."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "nobias_ppl"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
PRODUCTS = "tracks|unmixing|classifier"

# Modules that match the first pattern may name no module that matches the second.
FORBIDDEN = [
    ("inference|files|page", f"{PRODUCTS}|cli|reports"),
    (PRODUCTS, "cli|reports"),
    ("tracks|classifier", "unmixing"),
    ("unmixing", "tracks|classifier"),
    (r"tracks\.camera", r"tracks\.paper"),
    (r"tracks\.paper", r"tracks\.camera"),
    (r"tracks\.report", r"tracks\.conditions"),
    (r"tracks\.(hdp|vectors|readers)", r"tracks\.(states|stepping|camera|paper|report|conditions)"),
    (r"tracks\.(states|stepping|camera|paper)", r"tracks\.(report|conditions|residence)"),
]
PRIVATE = {
    "nobias_ppl.inference.pymc_internals": (
        r"pymc\.(backends|initial_point|logprob|model\.core|pytensorf|sampling|step_methods|util)\b"
        r"|pytensor\.link\b|(pymc|pytensor)\b.*\._"
    ),
    "nobias_ppl.inference.numba_internals": r"numba\.(core|cpython|np)\b|numba\b.*\._",
}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_bytes())))


@cache
def imports(module):
    """The full name of everything that a module imports, anywhere in it."""
    names = set()
    for node in nodes(module):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module}: kernel caches follow only imports by full name"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def named_in_strings(module):
    """Dotted names in strings, by which a module could be imported."""
    strings = (node.value for node in nodes(module) if isinstance(node, ast.Constant))
    dotted = (s for s in strings if isinstance(s, str) and re.fullmatch(r"\w+(\.\w+){2,}\S*", s))
    return {f"nobias_ppl.{name.removeprefix('nobias_ppl.')}" for name in dotted}


def reached(module):
    """All that is imported on the way to running a module."""
    found, waiting = set(), [module]
    while waiting:
        for name in imports(waiting.pop()) - found:
            found.add(name)
            waiting += {name, name.rpartition(".")[0]} & MODULES.keys()
    return found


@pytest.mark.parametrize(("importers", "forbidden"), FORBIDDEN)
def test_imports_run_one_way(importers, forbidden):
    modules = [name for name in MODULES if re.match(rf"nobias_ppl\.({importers})\b", name)]
    assert modules
    assert [
        (module, name)
        for module in modules
        for name in imports(module) | named_in_strings(module)
        if re.match(rf"nobias_ppl\.({forbidden})\b", name)
    ] == []


def test_kernels_never_import_pymc():
    kernels = [name for name in MODULES if ".kernels." in name]
    assert kernels
    assert [k for k in kernels if any(re.match("pymc|pytensor", n) for n in reached(k))] == []


@pytest.mark.parametrize("home", PRIVATE)
def test_private_parts_of_libraries_are_used_in_one_file(home):
    users = {m for m in MODULES if any(re.match(PRIVATE[home], name) for name in imports(m))}
    assert users == {home}


def test_every_cache_of_machine_code_is_ours():
    assert [
        module
        for module in MODULES
        for node in nodes(module)
        if isinstance(node, ast.Call) and "jit" in ast.unparse(node.func)
        if any(keyword.arg == "cache" for keyword in node.keywords)
    ] == []
