import pytest

import spanloom


@pytest.fixture(autouse=True)
def recording(swallowed):
    spanloom.autolog()
