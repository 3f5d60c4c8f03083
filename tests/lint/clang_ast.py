"""Reads the functions and structs of a C file, and its writes to structs, from clang's JSON AST."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Node = dict[str, Any]

# These functions write to their first argument.
MEMORY_WRITERS = {"memcpy", "memmove", "memset", "strcat", "strcpy", "strncat", "strncpy"}
TRANSPARENT_KINDS = {"ParenExpr", "ImplicitCastExpr", "CStyleCastExpr"}


@dataclass(frozen=True)
class Struct:
    """A struct or union that the main file defines."""

    name: str
    line: int


@dataclass(frozen=True)
class Write:
    """A write to a member of a struct, or to the whole struct if member is None."""

    struct: Struct
    member: str | None
    line: int


@dataclass(frozen=True)
class Function:
    """A function that the main file defines."""

    name: str
    line: int
    is_static: bool
    return_type: str
    parameter_types: list[str]
    writes: list[Write]


def get_children(node: Node) -> list[Node]:
    """Returns the child nodes, without the empty ones that stand for an omitted clause."""
    return [child for child in node.get("inner", []) if child]


def walk_tree(node: Node) -> Iterator[Node]:
    """Yields node and all its descendants."""
    yield node
    for child in get_children(node):
        yield from walk_tree(child)


def strip_casts(node: Node) -> Node:
    """Returns the expression inside any parentheses and casts."""
    while node["kind"] in TRANSPARENT_KINDS:
        node = get_children(node)[0]
    return node


def get_main_file_offset(location: Node) -> int | None:
    """Returns the byte offset of location, or of its macro expansion; None in another file."""
    location = location.get("expansionLoc", location)
    return None if "includedFrom" in location else location.get("offset")


def get_type_words(node: Node) -> list[str]:
    """Returns the type of node as tokens, without qualifiers and tag keywords."""
    words = node["type"]["qualType"].replace("*", " * ").split()
    return [w for w in words if w not in {"const", "volatile", "restrict", "struct", "union"}]


def is_array(node: Node) -> bool:
    """Tells whether the expression node has an array type."""
    spelling: str = node["type"].get("desugaredQualType", node["type"]["qualType"])
    return spelling.endswith("]") and "(*)" not in spelling


def is_pointer_or_array(node: Node) -> bool:
    """Tells a subscript's or an addition's base operand from its integer operand."""
    return "*" in node["type"]["qualType"] or is_array(node)


class TranslationUnit:
    """The definitions of one C file, under one set of compiler flags."""

    def __init__(self, path: Path, compiler: Sequence[str]) -> None:
        command = [*compiler, "-fsyntax-only", "-Xclang", "-ast-dump=json", str(path)]
        root = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        self.source = path.read_bytes()
        self.structs: list[Struct] = []
        self.structs_by_field_id: dict[str, Struct] = {}
        self.structs_by_type_name: dict[str, Struct] = {}

        nodes = [
            node
            for declaration in get_children(root)
            if get_main_file_offset(declaration["loc"]) is not None
            for node in walk_tree(declaration)
        ]
        typedefs = [node for node in nodes if node["kind"] == "TypedefDecl"]
        for node in nodes:
            if node["kind"] == "RecordDecl" and node.get("completeDefinition"):
                self.add_struct(node, typedefs)
        for node in typedefs:
            if struct := self.find_struct(get_type_words(node)):
                self.structs_by_type_name[node["name"]] = struct

        # A definition may inherit `static` from its prototype.
        declarations = [node for node in nodes if node["kind"] == "FunctionDecl"]
        self.static_names = {d["name"] for d in declarations if d.get("storageClass") == "static"}
        self.functions = [
            self.read_function(node)
            for node in declarations
            if any(child["kind"] == "CompoundStmt" for child in get_children(node))
        ]

    def get_line(self, location: Node) -> int:
        """Returns the line number of a location in the main file."""
        return self.source.count(b"\n", 0, get_main_file_offset(location)) + 1

    def add_struct(self, record: Node, typedefs: list[Node]) -> None:
        """Indexes a struct definition. One without a tag takes the name of its typedef."""
        typedef_names = (
            typedef["name"]
            for typedef in typedefs
            if any(node.get("decl", {}).get("id") == record["id"] for node in walk_tree(typedef))
        )
        name = record.get("name") or next(typedef_names, "(unnamed)")
        struct = Struct(name, self.get_line(record["loc"]))
        self.structs.append(struct)
        self.structs_by_type_name[name] = struct
        for child in get_children(record):
            if child["kind"] == "FieldDecl":
                self.structs_by_field_id[child["id"]] = struct

    def find_struct(self, type_words: list[str]) -> Struct | None:
        """Returns the struct that a type names, if the main file defines it."""
        return self.structs_by_type_name.get(" ".join(type_words))

    def read_function(self, function: Node) -> Function:
        """Summarizes a function definition."""
        parameters = [node for node in get_children(function) if node["kind"] == "ParmVarDecl"]
        return Function(
            name=function["name"],
            line=self.get_line(function["loc"]),
            is_static=function["name"] in self.static_names,
            return_type=" ".join(get_type_words(function)).partition("(")[0].strip(),
            parameter_types=[" ".join(get_type_words(node)) for node in parameters],
            writes=[write for node in walk_tree(function) for write in self.find_writes(node)],
        )

    def find_writes(self, node: Node) -> Iterator[Write]:
        """Yields the writes of node itself: an assignment, ++, -- or one of MEMORY_WRITERS."""
        operands = get_children(node)
        if node["kind"] == "CompoundAssignOperator" or node.get("opcode") in {"=", "++", "--"}:
            yield from self.resolve_lvalue(operands[0])
        elif node["kind"] == "CallExpr":
            callee = strip_casts(operands[0]).get("referencedDecl", {}).get("name", "")
            if callee.removeprefix("__builtin_") in MEMORY_WRITERS:
                yield from self.resolve_pointer(operands[1])

    def resolve_lvalue(self, lvalue: Node) -> Iterator[Write]:
        """Yields the writes of a store to lvalue. Replacing a whole variable is none."""
        node = strip_casts(lvalue)
        if node["kind"] == "MemberExpr":
            if struct := self.structs_by_field_id.get(node["referencedMemberDecl"]):
                yield Write(struct, node["name"], self.get_line(node["range"]["end"]))
        elif node["kind"] == "ArraySubscriptExpr" or node.get("opcode") == "*":
            for operand in filter(is_pointer_or_array, get_children(node)):
                yield from self.resolve_pointer(operand)

    def resolve_pointer(self, pointer: Node) -> Iterator[Write]:
        """Yields the writes of a store through pointer."""
        node = strip_casts(pointer)
        operands = get_children(node)
        if is_array(node):
            yield from self.resolve_lvalue(node)
        elif node["kind"] == "UnaryOperator" and node["opcode"] == "&":
            yield from self.resolve_lvalue(operands[0])
        elif node["kind"] == "ConditionalOperator":
            for branch in operands[1:]:
                yield from self.resolve_pointer(branch)
        elif node["kind"] == "BinaryOperator" and node["opcode"] in {"+", "-"}:
            for operand in filter(is_pointer_or_array, operands):
                yield from self.resolve_pointer(operand)
        else:
            *pointee, last_word = get_type_words(node)
            if last_word == "*" and (struct := self.find_struct(pointee)):
                yield Write(struct, None, self.get_line(node["range"]["end"]))
