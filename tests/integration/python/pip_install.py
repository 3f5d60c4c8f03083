"""Installs hprof_dump with pip in each documented way, and dumps with it. It uses no index."""

import importlib.metadata
import importlib.util
import pathlib
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import unittest
import zipfile

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
PACKAGE = "examples/python"

CHECK_PROGRAM = """
import importlib.metadata, hprof_dump, sys
assert hprof_dump.__file__.startswith(sys.prefix), hprof_dump.__file__
assert hprof_dump.dump("heap.hprof").file_size > 100_000
print(importlib.metadata.version("hprof-dump"), *importlib.metadata.files("hprof-dump"))
"""


def write_installed_wheel(name, directory):
    """Packs an installed pure-Python package, so that an isolated build can install it."""
    distribution = importlib.metadata.distribution(name)
    site = pathlib.Path(distribution.locate_file(""))
    information = f"{name}-{distribution.version}.dist-info"
    with zipfile.ZipFile(
        directory / f"{name}-{distribution.version}-py3-none-any.whl", "w"
    ) as wheel:
        for package in distribution.read_text("top_level.txt").split():
            for file in (site / package).rglob("*"):
                if file.is_file() and file.suffix != ".pyc":
                    wheel.write(file, file.relative_to(site))
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {distribution.version}\n"
        wheel.writestr(f"{information}/METADATA", metadata)
        wheel.writestr(f"{information}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{information}/RECORD", "")
        wheel.writestr(
            f"{information}/entry_points.txt", distribution.read_text("entry_points.txt")
        )


class InstallTest(unittest.TestCase):
    def setUp(self):
        self.directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.checkout = self.directory / "checkout"
        ignored = shutil.ignore_patterns("build", "dist", "*.egg-info")
        shutil.copytree(REPOSITORY / PACKAGE, self.checkout / PACKAGE, True, ignored)
        for file in REPOSITORY.glob("hprof_writer.[ch]"):
            shutil.copy(file, self.checkout)
        self.python = self.directory / "venv/bin/python"
        self.run_command(
            sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv"
        )

    def run_command(self, *command):
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def run_pip(self, command, *arguments):
        options = "--no-index", "--no-cache-dir", "--disable-pip-version-check"
        self.run_command(self.python, "-m", "pip", command, *options, *arguments)

    def assert_installed(self):
        shutil.rmtree(self.checkout)
        version, *files = self.run_command(self.python, "-I", "-c", CHECK_PROGRAM).split()
        header = (REPOSITORY / "hprof_writer.h").read_text()
        self.assertIn(f'#define HPROF_VERSION "{version}"', header)
        self.assertEqual(
            sorted(file for file in files if ".dist-info/" not in file),
            [
                "hprof_dump-stubs/__init__.pyi",
                "hprof_dump" + sysconfig.get_config_var("EXT_SUFFIX"),
            ],
        )

    def test_checkout_without_build_isolation(self):
        self.run_pip("install", "--no-build-isolation", self.checkout / PACKAGE)
        self.assert_installed()

    def test_wheel_built_from_a_source_distribution(self):
        program = "import setuptools.build_meta as backend; backend.build_sdist('../../..')"
        self.run_command("env", "-C", self.checkout / PACKAGE, self.python, "-c", program)
        self.run_pip("wheel", "--no-build-isolation", *self.directory.glob("*.tar.gz"))
        self.run_pip("install", *self.directory.glob("*.whl"))
        self.assert_installed()

    def test_git_url_with_build_isolation(self):
        git = "git", "-C", self.checkout, "-c", "user.name=test", "-c", "user.email=test@invalid"
        for arguments in ["init"], ["add", "."], ["commit", "--message", "Add the package"]:
            self.run_command(*git, *arguments)
        write_installed_wheel("setuptools", self.directory)
        if not importlib.util.find_spec("setuptools.command.bdist_wheel"):
            write_installed_wheel("wheel", self.directory)
        url = f"git+{self.checkout.as_uri()}#subdirectory={PACKAGE}"
        self.run_pip("install", "--find-links", self.directory, url)
        self.assert_installed()


unittest.main()
