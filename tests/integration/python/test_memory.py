"""What a dump costs in memory, in a forked child's pages, and in the file."""

from dump_test_case import DumpTestCase, requires

READ_SIZE = """
def read_size(file, field):
    with open(f"/proc/self/{file}") as lines:
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))
"""

RECORDS = """
class Record:
    def __init__(self, number):
        self.ratio, self.name, self.scores = number / 7, f"user {number}", [number]

heap = [Record(number) for number in range(500_000)]
"""


class MemoryTest(DumpTestCase):
    def assert_peak_grows_by_15_percent_at_most(self, heap_source):
        printed = self.run_program(f"""{READ_SIZE}\n{heap_source}
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # This resets the peak.
before = read_size("status", "VmRSS")
dump()
print(read_size("status", "VmHWM") / before - 1)
""")
        self.assertLess(float(printed), 0.15)

    def test_small_records(self):
        self.assert_peak_grows_by_15_percent_at_most(RECORDS)

    def test_records_that_only_c_code_holds(self):
        hide = "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(heap)); del heap"
        self.assert_peak_grows_by_15_percent_at_most(RECORDS + hide)

    def test_huge_list_of_one_object(self):
        self.assert_peak_grows_by_15_percent_at_most("heap = [None] * 20_000_000")

    def test_huge_list_of_floats(self):
        self.assert_peak_grows_by_15_percent_at_most("heap = [i / 7 for i in range(4_000_000)]")

    def test_huge_dict(self):
        self.assert_peak_grows_by_15_percent_at_most("heap = dict.fromkeys(range(2_500_000))")

    def test_huge_set(self):
        self.assert_peak_grows_by_15_percent_at_most("heap = set(range(2_500_000))")

    def test_forked_child_copies_few_pages(self):
        printed = self.run_program(f"""{READ_SIZE}\n{RECORDS}
import gc, os
gc.disable()
if os.fork() == 0:
    before = read_size("smaps_rollup", "Shared_Dirty")
    dump()
    print(1 - read_size("smaps_rollup", "Shared_Dirty") / before, flush=True)
    os._exit(0)
os.wait()
""")
        self.assertLess(float(printed), 0.02)

    def test_lack_of_memory_is_a_memory_error_and_leaves_nothing(self):
        printed = self.run_program(f"""{READ_SIZE}
import gc, os, resource
lists = [[] for _ in range(2_000_000)]
limits = resource.getrlimit(resource.RLIMIT_AS)
size = read_size("status", "VmSize")
for headroom in 0, 1 << 19, 1 << 20, 1 << 21:
    resource.setrlimit(resource.RLIMIT_AS, (size + headroom, limits[1]))
    try:
        dump()
    except MemoryError:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(os.listdir(os.path.dirname(path)))
lists.append(lists)
del lists
print(gc.collect() > 2_000_000)
""")
        self.assertEqual(printed.split(), ["[]"] * 4 + ["True"])

    def assert_file_is_small(self, heap_source, heap_size):
        printed = self.run_program(f"{heap_source}\nprint(*dump())")
        file_size, accounted_size, _ = map(int, printed.split())
        self.assertLess(file_size, 50_000_000)
        self.assertAlmostEqual(accounted_size, heap_size, delta=50_000_000)

    def test_huge_buffers_take_little_of_the_file(self):
        source = "import mmap; heap = bytes(2**32), mmap.mmap(-1, 2**32), 'x' * 2**27"
        self.assert_file_is_small(source, 2**33 + 2**27)

    @requires("numpy")
    def test_huge_numpy_array_takes_little_of_the_file(self):
        self.assert_file_is_small("import numpy; heap = numpy.zeros(2**29)", 2**32)
