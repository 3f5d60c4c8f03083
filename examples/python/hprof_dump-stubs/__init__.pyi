"""Heap dumps for Eclipse MAT and VisualVM."""

from typing import Final, final

from _typeshed import FileDescriptorLike, StrOrBytesPath, structseq

@final
class Summary(structseq[int], tuple[int, int, int]):
    """The result of dump(). All sizes are in bytes."""

    __match_args__: Final = ("file_size", "accounted_size", "resident_size")

    @property
    def file_size(self) -> int:
        """The bytes that were written."""

    @property
    def accounted_size(self) -> int:
        """The sum of the sizes of the objects in the dump."""

    @property
    def resident_size(self) -> int:
        """The process's resident set size when the dump began."""

def dump(output: StrOrBytesPath | FileDescriptorLike, /, *, blank: bool = False) -> Summary:
    """Write the live heap in the HPROF format.

    output is the path of a new file, a file descriptor, or an object with fileno(). With
    blank=True the dump has no text, bytes or numbers.
    """
