import pytest


@pytest.fixture
def load(tmp_path):
    """`load(folder, engine=None, **manifest)`, with a cache of the test's own."""
    from backends.paddle.exports import load_folder

    return lambda folder, engine=None, **manifest: load_folder(folder, tmp_path / "cache", engine, **manifest)
