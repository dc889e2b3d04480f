"""`s3://BUCKET/PREFIX`: each scan brings the mirror up to date, and then looks at it."""

import logging
from hashlib import sha256
from pathlib import Path

from oarlock.errors import SetupError
from oarlock.repository.bucket import Bucket, StoreError
from oarlock.repository.mirror import Mirror, is_file_name
from oarlock.repository.scan import ModelFolder, Scanner

log = logging.getLogger(__name__)


class StoreScanner(Scanner):
    def __init__(self, location: str, cache_dir: Path) -> None:
        """Raises `SetupError` where the store cannot be listed and the cache has nothing from it."""
        self._location = location
        name, _, prefix = location.partition("://")[2].partition("/")
        prefix = prefix.strip("/")
        # Where the prefix is one model, this is its name.
        last = next(part for part in (prefix.rpartition("/")[2], name, "model") if is_file_name(part))
        try:
            bucket = Bucket(name, prefix)
            root = cache_dir / "stores" / sha256(bucket.address.encode()).hexdigest()[:32]
            self._mirror = Mirror(bucket, root, last)
            if not self._mirror.exists:
                bucket.etags()
        except StoreError as error:
            raise SetupError(
                f"{location} cannot be listed, and the cache has no copy of it: {error}."
            ) from None
        super().__init__(self._mirror.folder)
        self.store_is_up = True

    def scan(self, fresh: bool = False) -> dict[str, ModelFolder]:
        try:
            self._mirror.update(at_once=fresh)
        except StoreError as error:
            if self.store_is_up:
                log.warning("%s cannot be listed, so the cached copy is served: %s.", self._location, error)
            self.store_is_up = False
        else:
            if not self.store_is_up:
                log.info("%s answers again.", self._location)
            self.store_is_up = True
        return super().scan(fresh)
