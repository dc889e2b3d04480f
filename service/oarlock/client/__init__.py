"""The Python client. Of other packages it imports only NumPy, httpx and orjson."""

from oarlock.client.connection import AsyncClient, Client
from oarlock.client.replies import Prediction, Results

__all__ = ["AsyncClient", "Client", "Prediction", "Results"]
