import os
import resource
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("support")

from support import tools  # noqa: E402

# They have few tests but take longest. Started last, one of them would keep the other workers waiting.
LONGEST_FILES = ["test_wheel.py", "test_sanitizers.py", "test_prefix.py"]


def pytest_configure(config):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # hundreds of children crash on purpose
    if tools.BUILDS_VARIABLE not in os.environ:  # xdist's workers inherit it
        os.environ[tools.BUILDS_VARIABLE] = folder = tempfile.mkdtemp(prefix="gpushim-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    tools.running_quick_test = item.path.parent.name not in ("gpu", "slow") and not item.get_closest_marker("full")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip means that something failed to install. Only the GPU tests may skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and item.path.parent.name != "gpu":
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def julia_depot(tmp_path):
    """Variables for a Julia depot with an empty registry, so that Pkg downloads none."""
    registry = tmp_path / "depot" / "registries" / "Empty"
    registry.mkdir(parents=True)
    (registry / "Registry.toml").write_text(
        'name = "Empty"\nuuid = "1d0f6f0c-3b0a-4a53-9d55-3c1f1f0e7a11"\n[packages]\n'
    )
    return {"JULIA_DEPOT_PATH": f"{tmp_path}/depot:", "JULIA_LOAD_PATH": None, "JULIA_PKG_OFFLINE": "true"}
