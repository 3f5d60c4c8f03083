"""Builds the extension module. The files in library/ are links to hprof_writer's two files."""

import os
import re
from pathlib import Path

from setuptools import Extension, setup


def read_library_version() -> str:
    header = Path("library/hprof_writer.h").read_text(encoding="utf-8")
    return str(re.findall(r'#define HPROF_VERSION "(.*)"', header)[0])


# The sources are C23, which the compiler that built this Python may be too old for.
os.environ.setdefault("CC", "cc")

extension = Extension(
    "hprof_dump",
    sources=[*sorted(map(str, Path("src").glob("*.c"))), "library/hprof_writer.c"],
    include_dirs=["library"],
    extra_compile_args=["-std=c23", "-O2", "-fvisibility=hidden"],
)

setup(
    version=read_library_version(),
    ext_modules=[extension],
    packages=["hprof_dump-stubs"],
    package_data={"hprof_dump-stubs": ["*.pyi"]},
    include_package_data=False,
    # Every 3.x.y shares a build directory, but the module works with only one of them.
    options={"build_ext": {"force": True}},
)
