"""Each Python whose frames the trail reads."""

import pytest

from support.python_frames import check_frames
from support.queueing import Job
from support.tools import tool_file


@pytest.mark.parametrize("release", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"])
def test_the_frames_are_pythons_own(release, tmp_path):
    check_frames(Job(tmp_path), tool_file(f"python-{release}/bin/python3"))
