"""check_modules.py FILE CLANG [FLAG...]: enforces the module boundaries of hprof_writer.c.

A section starts at a line `/* ==== Module: NAME ====` and ends at the next such line. A module has
one or more sections, and owns the structs that they define. The file's first comment lists the
leaf modules under the line "Leaf modules:". The check fails if:

- a function writes a struct of another module. A write to `a->b.c` counts against the struct that
  declares `c`. Initializers, and structs that a header defines, are exempt. A write through a
  pointer to a member that was stored or passed on first is not detected.
- a static function's name does not start with `NAME_`.
- a function or struct is defined outside every module. Integer arithmetic, such as min_size, may
  stand above the first one.
- a leaf module stands below `struct hprof_writer`, or one of its functions takes the writer.
- more than MAX_WRITER_PERCENT of the static functions take the writer.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clang_ast import Function, TranslationUnit

MAX_WRITER_PERCENT = 40
WRITER = "hprof_writer"
SECTION_PATTERN = re.compile(r"/\* ==== Module: (\w+) =")
INDEX_ENTRY_PATTERN = re.compile(r" \*( +)(\w+(?:, \w+)*)")
INTEGER_TYPE_PATTERN = re.compile(r"int|unsigned int|size_t|u?int\d+_t")


@dataclass(frozen=True)
class Section:
    """The start of a section of a module."""

    module: str
    line: int


@dataclass(frozen=True, order=True)
class Violation:
    """A broken rule, and the line that breaks it."""

    line: int
    message: str


def parse_sections(lines: list[str]) -> list[Section]:
    """Returns the sections in the file's order."""
    return [
        Section(match[1], number)
        for number, line in enumerate(lines, start=1)
        if (match := SECTION_PATTERN.match(line))
    ]


def parse_leaf_modules(lines: list[str]) -> set[str]:
    """Returns the names that start the entries of the list under "Leaf modules:".

    A line that is indented further continues an entry. Any other line ends the list.
    """
    heading_index = next((i for i, line in enumerate(lines) if "Leaf modules:" in line), len(lines))
    modules: set[str] = set()
    entry_indent = ""
    for line in lines[heading_index + 1 :]:
        if not modules and line.strip() == "*":
            continue
        if modules and line.startswith(f" *{entry_indent} "):
            continue
        match = INDEX_ENTRY_PATTERN.match(line)
        if not match or (modules and match[1] != entry_indent):
            break
        entry_indent = match[1]
        modules.update(match[2].split(", "))
    return modules


def find_module(sections: list[Section], line: int) -> str | None:
    """Returns the module that contains line, or None above the first section."""
    return next((s.module for s in reversed(sections) if s.line <= line), None)


def takes_writer(function: Function) -> bool:
    """Tells whether a parameter of function points to the writer."""
    return any(name.startswith(f"{WRITER} *") for name in function.parameter_types)


def is_integer_function(function: Function) -> bool:
    """Tells whether the parameters and the result of function are all integers."""
    type_names = [function.return_type, *function.parameter_types]
    return all(INTEGER_TYPE_PATTERN.fullmatch(name) for name in type_names)


def check_definitions(unit: TranslationUnit, sections: list[Section]) -> Iterator[Violation]:
    """Checks that each definition is in a module, and that static functions carry its prefix."""
    for struct in unit.structs:
        if not find_module(sections, struct.line):
            yield Violation(struct.line, f"struct {struct.name} is outside every module")
    for function in unit.functions:
        module = find_module(sections, function.line)
        if not module and not is_integer_function(function):
            yield Violation(function.line, f"function {function.name} is outside every module")
        elif module and function.is_static and not function.name.startswith(f"{module}_"):
            yield Violation(function.line, f"function {function.name} lacks the prefix {module}_")


def check_writes(unit: TranslationUnit, sections: list[Section]) -> Iterator[Violation]:
    """Checks that each function writes only the structs of its own module."""
    for function in unit.functions:
        module = find_module(sections, function.line)
        for write in function.writes:
            owner = find_module(sections, write.struct.line)
            if owner != module:
                target = f"{write.struct.name}.{write.member or '*'}"
                yield Violation(write.line, f"module {module} writes {target} of module {owner}")


def check_leaves(
    unit: TranslationUnit, sections: list[Section], leaf_modules: set[str]
) -> Iterator[Violation]:
    """Checks that the leaf modules exist, and are independent of the writer."""
    if not leaf_modules:
        yield Violation(1, 'no module is listed under "Leaf modules:"')
    for module in leaf_modules - {section.module for section in sections}:
        yield Violation(1, f"leaf module {module} has no section")

    writer = unit.find_struct([WRITER])
    if not writer:
        yield Violation(1, f"struct {WRITER} is not defined")
        return
    for section in sections:
        contains_writer = section.module == find_module(sections, writer.line)
        if section.module in leaf_modules and (section.line > writer.line or contains_writer):
            message = f"leaf module {section.module} is not above struct {WRITER}"
            yield Violation(section.line, message)
    for function in filter(takes_writer, unit.functions):
        if find_module(sections, function.line) in leaf_modules:
            yield Violation(function.line, f"leaf function {function.name} takes {WRITER} *")


def main() -> int:
    """Prints the violations and the share of functions that take the writer; returns the status."""
    path = Path(sys.argv[1])
    lines = path.read_text(encoding="utf-8").split("\n")
    unit = TranslationUnit(path, compiler=sys.argv[2:])
    sections = parse_sections(lines)
    violations = {
        *check_definitions(unit, sections),
        *check_writes(unit, sections),
        *check_leaves(unit, sections, parse_leaf_modules(lines)),
    }

    static_functions = [function for function in unit.functions if function.is_static]
    writer_count = sum(map(takes_writer, static_functions))
    percent = 100 * writer_count / max(len(static_functions), 1)
    summary = (
        f"{writer_count} of {len(static_functions)} static functions take {WRITER} *: "
        f"{percent:.1f}%"
    )
    if percent > MAX_WRITER_PERCENT:
        violations.add(Violation(1, f"{summary}, above the limit of {MAX_WRITER_PERCENT}%"))

    for violation in sorted(violations):
        print(f"{path}:{violation.line}: error: {violation.message}", file=sys.stderr)
    print(f"{path}: {len({section.module for section in sections})} modules; {summary}")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
