import pytest

from support.gpu import need_gpu


@pytest.fixture(autouse=True)
def _gpu():
    need_gpu()
