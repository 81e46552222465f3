# SPDX-License-Identifier: MIT
"""What the public headers declare, as clang sees them on x86-64 and on arm64."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from records import ROOT, Broken

TARGETS = ("x86_64-linux-gnu", "aarch64-linux-gnu")
PUBLIC = re.compile(r"peerdma_|gdr_|nvidia_p2p_", re.IGNORECASE)
# Macros that take arguments are recorded by their values for these.
SAMPLES = ((8, 5), (65536, 32767))
# The device header's inline functions need these; programs do not.
HELPERS = (
    "peerdma_cuda_came",
    "peerdma_cuda_is_over",
    "peerdma_cuda_slot",
    "peerdma_cuda_load_acquire",
    "peerdma_cuda_store_release",
)

# The source interface does not depend on a kernel's version, so it is read without one.
KERNEL_PRELUDE = """
#include <stdbool.h>
#include <stddef.h>
typedef unsigned int u32;
typedef unsigned long long u64, dma_addr_t;
enum dma_data_direction { DMA_BIDIRECTIONAL };
struct device;
struct list_head { void *next, *prev; };
struct module;
#define THIS_MODULE 0
#define __must_check
"""


def clang(target, source, *flags, check=True):
    command = ["clang", f"--target={target}", "-ffreestanding", "-nostdlibinc", "-ferror-limit=0"]
    command += [f"-I{ROOT}/include", f"-isystem/usr/{target}/include", "-xc", *flags, "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    if check and result.returncode:
        raise Broken(result.stderr)
    return result


def type_of(node):
    """Spelt alike in C and C++, and by each version of clang."""
    return re.sub(r"\b(struct|enum) ", "", node["type"]["qualType"]).replace("_Bool", "bool")


def children(node, kind):
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def declarations(source, *flags):
    tree = clang(TARGETS[0], source, *flags, "-fsyntax-only", "-Xclang", "-ast-dump=json")
    return json.loads(tree.stdout)["inner"]


def evaluate(source, expressions, flags):
    """The values of those that are integer constants, which must not depend on the machine."""
    lines = {
        number: f"const long long value{number} = {expression};"
        for number, expression in enumerate(expressions, 1)
    }

    def program():
        return source + "".join(f"\n#line {n}\n{line}" for n, line in lines.items())

    errors = clang(TARGETS[0], program(), *flags, "-fsyntax-only", check=False).stderr
    for number in re.findall(r"^<stdin>:(\d+):\d+: error", errors, re.M):
        lines.pop(int(number), None)

    def values(target):
        code = clang(target, program(), *flags, "-S", "-emit-llvm", "-o-").stdout
        return re.findall(r"^@value(\d+) = .* i64 (-?\d+)", code, re.M)

    first, second = map(values, TARGETS)
    different = {expressions[int(number) - 1] for number, _ in set(first) ^ set(second)}
    if different:
        raise Broken(f"x86-64 and arm64 differ in {', '.join(sorted(different))}")
    return {expressions[int(number) - 1]: int(value) for number, value in first}


def macros(text):
    """Yield each macro as it would be used."""
    for name, parameters in re.findall(r"^#define (\w+)(?:\((.*?)\))? ", text, re.M):
        if not parameters:
            yield name
        for sample in SAMPLES if parameters else ():
            yield f"{name}({', '.join(map(str, sample[: parameters.count(',') + 1]))})"


def describe(paths, prelude="", flags=(), layout=True):
    text = "".join((ROOT / path).read_text() for path in paths)
    source = prelude + "".join(f'#include "{ROOT / path}"\n' for path in paths)
    ours = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", text, flags=re.S)))
    facts = {}
    # Each is a fact's name, an expression, and the form of the fact with the expression's value.
    numbers = [(macro, macro, "{:#x}") for macro in macros(text)]
    facts.update((macro, "defined") for macro, _, _ in numbers)

    for node in declarations(source, *flags):
        name, kind = node.get("name", ""), node.get("kind")
        if name not in ours or not PUBLIC.match(name):
            continue
        if kind in ("FunctionDecl", "VarDecl", "TypedefDecl"):
            facts[name] = type_of(node)
        for constant in children(node, "EnumConstantDecl"):
            numbers.append((constant["name"], constant["name"], "{}"))

        members = children(node, "FieldDecl") if f"struct {name} {{" in text else []
        for member in members:
            key = f"{name}.{member['name']}"
            if not member["name"].startswith("reserved"):
                facts[key] = type_of(member)
                offset = f"__builtin_offsetof(struct {name}, {member['name']})"
                numbers += [(key, offset, facts[key] + " at {}")] * layout
        if members and layout:
            form = "{} or more" if members[0]["name"] == "size" else "{}"
            numbers.append((f"sizeof {name}", f"sizeof(struct {name})", form))

    values = evaluate(source, [expression for _, expression, _ in numbers], flags)
    for key, expression, form in numbers:
        if expression in values:
            facts[key] = form.format(values[expression])
    return facts


def refuse_padding(header):
    """A member that was added in padding would get an older program's garbage."""
    source = f"#include <{header}>\n"
    for node in declarations(source):
        if children(node, "FieldDecl") and PUBLIC.match(node.get("name", "")):
            source += f"enum {{ SIZE_{node['name']} = sizeof(struct {node['name']}) }};\n"
    clang(TARGETS[0], source, "-fsyntax-only", "-Werror=padded")


def uapi():
    refuse_padding("peerdma/uapi.h")
    return describe(["include/peerdma/uapi.h"])


def library():
    refuse_padding("peerdma_cuda.h")
    facts = describe(["include/peerdma.h", "include/peerdma/mmio.h", "include/peerdma_cuda.h"])
    # The host's compiler can read the device header if it ignores CUDA's words and PTX.
    text = (ROOT / "include/peerdma_cuda_device.h").read_text()
    text = re.sub(
        r"#include <errno.h>|__device__|__forceinline__|asm volatile.*?\);", "", text, flags=re.S
    )
    for node in declarations(text, "-xc++", "-DEPIPE=32"):
        if node.get("kind") == "FunctionDecl" and node["name"] not in HELPERS:
            facts.setdefault(node["name"], type_of(node))
    return facts


def gdrapi():
    return describe(["lib/gdrapi/gdrapi.h"])


def kernel():
    paths = [f"include/kernel/linux/{name}.h" for name in ("peerdma", "peerdma-client", "nv-p2p")]
    with tempfile.TemporaryDirectory() as stubs:
        Path(stubs, "linux").mkdir()
        for name in ("dma-mapping.h", "list.h", "mmu_notifier.h", "module.h", "peerdma.h"):
            Path(stubs, "linux", name).touch()
        facts = describe(paths, KERNEL_PRELUDE, [f"-I{stubs}"], layout=False)

    for source in sorted(ROOT.glob("kernel/**/*.c")):
        for how, name in re.findall(r"^(EXPORT_SYMBOL\w*)\((\w+)", source.read_text(), re.M):
            if name in facts:
                facts[f"{name} export"] = how
    return facts
