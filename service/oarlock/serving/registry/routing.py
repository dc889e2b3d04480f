"""Which version of a model a request reaches: `aliases`, `traffic` and `shadow` of model.yaml."""

import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b

from oarlock.spec.manifest import Manifest


@dataclass(frozen=True, slots=True)
class Routing:
    aliases: Mapping[str, int] = field(default_factory=dict)
    traffic: Mapping[int, float] = field(default_factory=dict)
    shadow: int | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Routing":
        return cls(manifest.aliases, dict(sorted(manifest.traffic.items())), manifest.shadow)

    def named(self) -> Iterator[tuple[str, int]]:
        """Each version that it names, after the key that does."""
        yield from ((f"aliases.{alias}", number) for alias, number in self.aliases.items())
        yield from (("traffic", number) for number in self.traffic)
        if self.shadow is not None:
            yield "shadow", self.shadow

    @property
    def versions(self) -> set[int]:
        return {number for _, number in self.named()}

    def problem(self, on_disk: Collection[int]) -> str | None:
        for key, number in self.named():
            if number not in on_disk:
                return f"model.yaml: {key}: there is no version {number}."
        if self.shadow is not None and (self.traffic.get(self.shadow) or set(on_disk) == {self.shadow}):
            return f"model.yaml: shadow: version {self.shadow} cannot both answer requests and shadow them."
        return None

    def share_for(self, model: str, key: bytes | None, able: Collection[int]) -> int | None:
        """One of the `able` versions that have a share. One key always gets the same.

        The shares lie side by side in the order of their versions, so as a new version's share grows,
        no key goes back to the old one.
        """
        shares = {number: share for number, share in self.traffic.items() if share and number in able}
        if key is None:
            point = random.random()
        else:
            point = (
                int.from_bytes(blake2b(model.encode(errors="replace") + b"/" + key, digest_size=8).digest())
                / 2**64
            )
        point *= sum(shares.values())
        for number, share in shares.items():
            if (point := point - share) < 0:
                return number
        return max(shares, default=None)


NO_ROUTING = Routing()
