"""The modulefile under Environment Modules. The default tests use Lmod."""

from support.installing import check_modulefile, succeed
from support.process import PACKAGE
from support.tools import tool_file


def test_it_preloads_the_core(tmp_path):
    succeed("cmake", "--install", PACKAGE.parents[1], "--prefix", tmp_path / "prefix")
    check_modulefile(tool_file("environment-modules/init/bash"), tmp_path / "prefix", tmp_path)
