from setuptools import find_packages, setup

setup(
    package_dir={"": "python"},
    packages=find_packages("python"),
    py_modules=["pytest_gpushim"],
    package_data={"gpushim": ["py.typed", "*.pyi"]},
    cmake_source_dir=".",
    cmake_args=["-DGPUSHIM_PYTHON=ON"],
)
