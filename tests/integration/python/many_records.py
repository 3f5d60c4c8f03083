"""Dumps 100,000 instances that each have a dict and a list, and prints the size of their dicts."""

import sys

import hprof_dump


class Record:
    def __init__(self, number: int) -> None:
        self.options = {"number": number}
        self.ratios = [number / 7]


records = [Record(number) for number in range(100_000)]
hprof_dump.dump(sys.argv[1])
print(sum(sys.getsizeof(record.options) for record in records))
