"""The Python client. It imports neither a runtime nor the web framework."""

from oarlock.client.bodies import Prediction
from oarlock.client.connection import Client

__all__ = ["Client", "Prediction"]
