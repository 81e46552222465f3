# SPDX-License-Identifier: MIT
"""Reads the kernel-doc comments and the constants of the public headers."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

_COMMENT = re.compile(r"^/\*\*\n(.*?)^ \*/\n(.*?)(?=^/\*\*\n|\Z)", re.M | re.S)
_TITLE = re.compile(r"(?:(\w+)\(\)|struct (\w+)) - (.+)")
_PROTOTYPE = re.compile(r"^(\w[\w *]*[ *\n])(peerdma_\w+)\(([^;{]*)\)\s*[;{]", re.M)
_STRUCT = re.compile(r"^struct \w+ \{\n(.*?)^\};", re.M | re.S)
_ENUM = re.compile(r"^enum (\w+) \{\n(.*?)^\};", re.M | re.S)
# Those inside a function pointer's parentheses part nothing.
_COMMAS = re.compile(r", (?![^(]*\))")
_CONSTANT = re.compile(r"^(?:#define |\t)(PEERDMA_\w+) [^/\n]*(?:/\* (.*) \*/)?$", re.M)


@dataclass
class Prototype:
    result: str
    name: str
    parameters: list[str]


@dataclass
class Comment:
    """Documents a struct, or a call along with those that follow it without a comment."""

    header: str
    name: str
    summary: str
    fields: dict[str, str] = field(default_factory=dict)
    paragraphs: list[str] = field(default_factory=list)
    returns: str = ""
    prototypes: list[Prototype] = field(default_factory=list)
    members: list[str] = field(default_factory=list)


def _paragraphs(comment: str) -> list[str]:
    return re.sub(r"^ \* ?", "", comment, flags=re.M).strip().split("\n\n")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _prototypes(code: str) -> list[Prototype]:
    found = []
    for result, name, parameters in _PROTOTYPE.findall(code):
        result = re.sub(r"\b(static|inline|__forceinline__) ", "", result.replace("\n", ""))
        found.append(Prototype(result, name, _COMMAS.split(_one_line(parameters))))
    return found


def _comment(header: str, text: str, code: str) -> Comment:
    head, *paragraphs = _paragraphs(text)
    first, *fields = re.split(r"\n@", head)
    title = _TITLE.fullmatch(_one_line(first))
    if not title:
        raise ValueError(f"{header}: '{first}' is neither 'call() - ...' nor 'struct name - ...'")

    comment = Comment(header, title[1] or title[2], title[3])
    for name, _, meaning in (line.partition(": ") for line in fields):
        comment.fields[name] = _one_line(meaning)
    comment.paragraphs = [_one_line(paragraph) for paragraph in paragraphs]
    if comment.paragraphs and comment.paragraphs[-1].startswith("Return: "):
        comment.returns = comment.paragraphs.pop()[len("Return: ") :]

    if title[1]:
        comment.prototypes = _prototypes(code)
        if not comment.prototypes or comment.prototypes[0].name != comment.name:
            raise ValueError(f"{header}: {comment.name}() does not follow its comment")
        _check_call(comment)
    else:
        struct = _STRUCT.match(code)
        if not struct:
            raise ValueError(f"{header}: struct {comment.name} does not follow its comment")
        comment.members = [_one_line(line) for line in struct[1].splitlines() if line]
        _check_fields(
            comment, [part for line in comment.members for part in _COMMAS.split(line[:-1])]
        )
    return comment


def _check_fields(comment: Comment, declarations: list[str]) -> None:
    names = [re.findall(r"\w+(?=\)\(|\[|$)", declaration)[0] for declaration in declarations]
    if names != list(comment.fields):
        raise ValueError(
            f"{comment.header}: {comment.name} has {names}, but its comment {list(comment.fields)}"
        )


def _check_call(comment: Comment) -> None:
    for prototype in comment.prototypes:
        _check_fields(comment, [each for each in prototype.parameters if each != "void"])
        if prototype.result.endswith("void ") == bool(comment.returns):
            raise ValueError(f"{comment.header}: 'Return:' does not suit {prototype.name}()")


class Headers:
    def __init__(self, folder: Path, names: list[str]) -> None:
        self.calls: list[Comment] = []
        self.structs: dict[str, Comment] = {}
        self.constants: dict[str, str] = {}  # each with its remark
        self.enums: dict[str, list[str]] = {}
        self.introductions: dict[str, list[str]] = {}

        for name in names:
            text = (folder / name).read_text()
            for comment in (_comment(name, *found) for found in _COMMENT.findall(text)):
                if comment.prototypes:
                    self.calls.append(comment)
                else:
                    self.structs[comment.name] = comment
            self.constants.update(_CONSTANT.findall(text))
            for enum, body in _ENUM.findall(text):
                self.enums[enum] = [constant for constant, _ in _CONSTANT.findall(body)]
            top = re.search(r"^/\*\n(.*?)^ \*/", text, re.M | re.S)
            self.introductions[name] = [*map(_one_line, _paragraphs(top[1]))] if top else []
