import os
from typing import Any, ClassVar

from setuptools import Command, find_packages, setup


class CopyExecutable(Command):
    """Stands in for build_scripts, which takes every script for text. `gpushim` on PATH is the executable itself."""

    user_options: ClassVar[list[Any]] = []

    def initialize_options(self) -> None:
        self.build_dir = self.executable = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        self.run_command("build_cmake")
        places = [self.get_finalized_command("build_py").build_lib, "python"]
        built = next(filter(os.path.exists, (os.path.join(place, "gpushim/bin/gpushim") for place in places)))
        self.mkpath(str(self.build_dir))
        self.copy_file(built, str(self.build_dir))


setup(
    package_dir={"": "python"},
    packages=find_packages("python"),
    py_modules=["pytest_gpushim"],
    package_data={"gpushim": ["py.typed", "*.pyi"]},
    scripts=["gpushim"],
    cmdclass={"build_scripts": CopyExecutable},
    cmake_source_dir=".",
    cmake_args=["-DGPUSHIM_PYTHON=ON"],
)
