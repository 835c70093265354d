"""The repository's paths that the manual, the scripts and comments name. Moving a file breaks these silently."""

import re

import pytest

from support.process import ROOT
from support.tools import matching

FOLDERS = r"(?:csrc|tests|packaging|docs|cmake|python|lua|julia|\.ci)"
# Not the tail of a longer path, unless that is a link from docs/.
PATH = re.compile(rf"(?:(?<![\w./$}}-])|(?<=\.\./)){FOLDERS}/[\w./*-]*[\w*]")
NAMING_FILES = [
    "README.md",
    "CONTRIBUTING.md",
    "docs/*.md",
    "packaging/*",
    ".ci/*",
    "tests/run",
    "tests/**/*.sh",
    "tests/support/*.py",
    "tests/fuzz/*",
    "python/**/*.py",
    "python/native/*",
    "csrc/**/*.h",
    "csrc/**/*.cpp",
]


@pytest.mark.parametrize("pattern", NAMING_FILES)
def test_each_path_that_a_file_names_exists(pattern):
    named = [(file, path) for file in matching(ROOT, pattern) for path in PATH.findall(file.read_text())]
    assert [f"{file.relative_to(ROOT)}: {path}" for file, path in named if not any(ROOT.glob(path))] == []


def test_each_part_of_the_sdist_exists():
    for path in re.findall(r"^(?:include|graft) (.*)", (ROOT / "MANIFEST.in").read_text(), re.MULTILINE):
        matching(ROOT, path)


def test_a_glob_without_a_match_is_an_error():
    with pytest.raises(AssertionError, match="matches absent"):
        matching(ROOT, "absent*")
