"""The checks at load, run in the test's own process."""

from oarlock.backends.base import LoadSpec
from oarlock.backends.files import choose_model
from oarlock.backends.model import Model
from oarlock.checks.loading import check_model
from oarlock.spec.manifest import Manifest


def loaded(folder, **manifest):
    """The model, and its report."""
    spec = LoadSpec(choose_model(folder, None), Manifest(**manifest), folder / ".cache")
    model = Model(spec)
    return model, check_model(model, spec.manifest, folder / "golden")[0]


def checked(folder, **manifest):
    return loaded(folder, **manifest)[1]
