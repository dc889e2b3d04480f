from contextlib import ExitStack

import pytest

from serving.registry.stepped import watching


@pytest.fixture
def watch():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(watching(*arguments))
