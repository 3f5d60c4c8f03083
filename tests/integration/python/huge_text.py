"""Dumps a str that is too long for one HPROF record, and prints its size."""

import sys

import hprof_dump

text = "x" * 2**31
hprof_dump.dump(sys.argv[1])
print(sys.getsizeof(text))
