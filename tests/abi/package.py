# SPDX-License-Identifier: MIT
"""The Python package's public names and signatures, from its source."""

import ast

from records import ROOT

# Programs get their instances from the package, so the constructors are private.
NOT_CONSTRUCTED = ("Buffer", "Device", "Frame", "Interrupt", "Loop", "Registers", "Stream")


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def signature(name, function, is_method):
    """A parameter may be added if it has a default and moves no other."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args][is_method:]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        *((each.arg, f"position {i}", defaults[i]) for i, each in enumerate(positional)),
        *((each.arg, "keyword", d) for each, d in zip(arguments.kwonlyargs, arguments.kw_defaults)),
    ]
    required = [parameter for parameter, _, default in parameters if default is None]
    yield f"{name}()", f"needs ({', '.join(required)})"
    for parameter, place, default in parameters:
        yield (
            f"{name}({parameter})",
            f"{place}, default {ast.unparse(default)}" if default else place,
        )


def method(name, function):
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    if decorators == "property":
        yield f"{name}.{function.name}", "attribute"
    elif decorators.endswith(".setter"):
        yield f"{name}.{function.name} =", "allowed"
    elif function.name != "__init__" or name not in NOT_CONSTRUCTED:
        yield from signature(f"{name}.{function.name}", function, True)

    for node in ast.walk(function) if function.name == "__init__" else ():
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and ast.unparse(node.value) == "self" and is_public(node.attr):
            yield f"{name}.{node.attr}", "attribute"


def members(name, definition, definitions):
    for base in (ast.unparse(each).removeprefix("_native.") for each in definition.bases):
        if base in definitions and base not in definitions["__all__"]:
            inherited = members(name, definitions[base], definitions)
            yield from (fact for fact in inherited if ".__init__(" not in fact[0])
        elif is_public(base):
            yield f"{name} base {base}", "yes"

    fields = [node.target.id for node in definition.body if isinstance(node, ast.AnnAssign)]
    for position, field in enumerate(fields):
        yield f"{name}.{field}", f"field {position}"
    for node in definition.body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and is_public(node.name):
            yield from method(name, node)
        elif isinstance(node, ast.Assign) and is_public(node.targets[0].id):
            yield f"{name}.{node.targets[0].id}", ast.unparse(node.value)


def names():
    definitions = {}
    for path in sorted(ROOT.glob("python/peerdma/*.py*")):
        # The extension's functions have some of the same names.
        kinds = {".py": (ast.ClassDef, ast.FunctionDef), ".pyi": ast.ClassDef}.get(path.suffix, ())
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, kinds):
                definitions[node.name] = node
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                definitions["__all__"] = ast.literal_eval(node.value)

    facts = {}
    for name in definitions["__all__"]:
        if isinstance(definitions[name], ast.ClassDef):
            facts[name] = "class"
            facts.update(members(name, definitions[name], definitions))
        else:
            facts.update(signature(name, definitions[name], False))
    return facts
