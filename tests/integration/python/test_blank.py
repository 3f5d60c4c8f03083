"""The program's data cannot be read back from a dump with blank=True."""

import json
import os
import platform
import struct
import threading
import types

import hprof_dump
from dump_test_case import DumpTestCase


def generate_secret():
    return "s" + os.urandom(16).hex()


class Record:
    pass


class BlankTest(DumpTestCase):
    def assert_hidden_only_if_blank(self, secrets):
        """A dump never has a bytearray's contents, so `secrets` is a list of those."""
        for blank in True, False:
            contents = self.dump(blank=blank)
            self.assertEqual([secret in contents for secret in secrets], [not blank] * len(secrets))
            del contents

    def test_text_bytes_and_numbers(self):
        text, key, data = generate_secret(), generate_secret(), os.urandom(16)
        number = int.from_bytes(os.urandom(7))
        self.values = [text, {key: 1}, data, number, number / 3]
        secrets = [bytearray(text, "ascii"), bytearray(key, "ascii"), bytearray(data)]
        secrets += [bytearray(number.to_bytes(8)), bytearray(struct.pack(">d", number / 3))]
        self.assert_hidden_only_if_blank(secrets)

    def test_attribute_names_that_are_data(self):
        keys = [generate_secret() for _ in range(7)]
        assigned, updated, module = Record(), Record(), types.ModuleType("configuration")
        setattr(assigned, keys[0], 1)
        vars(updated).update({keys[1]: 1})
        setattr(module, keys[2], 1)
        self.holders = [
            assigned,
            updated,
            module,
            json.loads(json.dumps({keys[3]: 1}), object_hook=lambda d: types.SimpleNamespace(**d)),
            type("Settings", (), {keys[4]: 1}),
            {keys[5]: [None] * 1000},
            types.SimpleNamespace(**{f"é{keys[6]}": 1}),
        ]
        self.assert_hidden_only_if_blank([bytearray(key, "ascii") for key in keys])

    def test_thread_names(self):
        thread = threading.current_thread()
        self.addCleanup(setattr, thread, "name", thread.name)
        thread.name = generate_secret()
        self.assert_hidden_only_if_blank([bytearray(thread.name, "ascii")])

    def test_ids_of_singletons(self):
        self.sequences = [list(b"secret"), tuple("secret"), dict.fromkeys(b"secret"), [True, False]]
        self.sequences += [[b"secret"[i : i + 1] for i in range(6)], iter(set(b"secret"))]
        self.first = b"secret"[0]
        singletons = [item for sequence in self.sequences[:5] for item in sequence if item]
        self.assert_hidden_only_if_blank([bytearray(id(item).to_bytes(8)) for item in singletons])

    def test_names_in_the_source_stay(self):
        self.attribute_of_the_test = [1]
        variable_of_the_test = [2]
        contents = self.dump(blank=True)
        self.assertTrue(b"attribute_of_the_test" in contents)
        self.assertTrue(b"variable_of_the_test" in contents)
        del variable_of_the_test

    def test_summary_stays_in_a_file_and_in_a_stream(self):
        stream_path = self.directory / "stream.hprof"
        with stream_path.open("wb") as stream:
            for output, path in (self.path, self.path), (stream, stream_path):
                summary = hprof_dump.dump(output, blank=True)
                contents = path.read_bytes()
                self.assertTrue(b"accounted_size=%d" % summary.accounted_size in contents)
                self.assertTrue(b"resident_size=%d" % summary.resident_size in contents)
                self.assertTrue(f"python_version={platform.python_version()}".encode() in contents)
