import pytest

from tidewheel.runtime.engine import Engine
from tidewheel.runtime.timers import Timers


@pytest.fixture
def timers(clock):
    return Timers(clock)


@pytest.fixture
async def engine(client, clock):
    """An engine behind the proxy. Its timers follow `clock`."""
    engine = Engine(client, "tests", clock)
    yield engine
    await engine.close()
    if engine.failure is not None:
        raise engine.failure
