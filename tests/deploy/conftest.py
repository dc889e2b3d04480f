import pytest

from support import onnx_models


@pytest.fixture(scope="session")
def doubling_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    onnx_models.scale(folder / "double")
    return folder
