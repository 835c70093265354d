"""The guides' commands print what those pages show. tests/gpu has those that need a GPU."""

import re

import pytest

from support.manual import ON_A_GPU, blocks_of, check_console
from support.manual_scenes import SCENES
from support.process import ROOT, cli
from support.tools import matching

GUIDES = ["README.md", "docs/errors.md", "docs/getting-started.md", "docs/faults.md"]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *matching(ROOT, "docs/*.md")]
SHOWN = [block for page in GUIDES for block in blocks_of(page) if block.language == "console"]


@pytest.mark.parametrize(
    "block", [each for each in SHOWN if each.heading not in ON_A_GPU], ids=lambda each: each.heading
)
def test_a_command_prints_what_is_shown(block, tmp_path):
    with SCENES[block.heading](tmp_path) as variables:
        check_console(block.text, tmp_path, **variables)


def test_output_that_is_not_printed_is_caught(tmp_path):
    [block] = [each for each in blocks_of("docs/errors.md") if each.heading == "Unknown error"]
    block.text = block.text.replace("try 3", "try 4")
    with SCENES[block.heading](tmp_path) as variables, pytest.raises(AssertionError, match="try 4"):
        check_console(block.text, tmp_path, **variables)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", [each for each in PAGES if each.name != "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_flag_that_a_page_gives_a_command_exists(page):
    commands = "run|locate|doctor|scan|load|toolchain|report|explain|selftest"
    for command, words in re.findall(rf"gpushim ({commands}) ([^`|\n>;]*)", page.read_text()):
        known = set(re.findall(r"--[\w-]+", cli(command, "--help").stdout))
        assert set(re.findall(r"(?<!\S)--[\w-]+", words.partition("-- ")[0])) <= known | {"--help"}, (command, words)
