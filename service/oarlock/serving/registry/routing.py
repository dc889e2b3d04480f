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
        """Each version that the routing names, with the key that names it."""
        yield from ((f"aliases.{alias}", number) for alias, number in self.aliases.items())
        yield from (("traffic", number) for number in self.traffic)
        if self.shadow is not None:
            yield "shadow", self.shadow

    @property
    def versions(self) -> set[int]:
        return {number for _, number in self.named()}

    def problem(self, on_disk: Collection[int], failed: Collection[int] = ()) -> str | None:
        for key, number in self.named():
            if number not in on_disk:
                return f"model.yaml: {key}: there is no version {number}."
            if number in failed:
                return f"model.yaml: {key}: version {number} has failed to load."
        if self.shadow is not None and (self.traffic.get(self.shadow) or set(on_disk) == {self.shadow}):
            return f"model.yaml: shadow: version {self.shadow} cannot both answer requests and shadow them."
        return None

    def leaves_a_guess(self, on_disk: Collection[int]) -> bool:
        """Whether a version that it names is missing, and might be a typo for one that would then answer.

        The removal of a canary, which is how it is rolled back, leaves no doubt about who else answers.
        """
        if len(set(on_disk) - {self.shadow}) < 2:
            return False
        if self.traffic:
            return sum(share for number, share in self.traffic.items() if number not in on_disk) >= 50
        return self.shadow is not None and self.shadow not in on_disk

    def describe(self, traffic: Mapping[int, float] | None = None) -> str:
        """For the log. `traffic` stands in for its own shares."""
        shares = self.traffic if traffic is None else traffic
        parts = [f"{share:g}% to version {number}" for number, share in shares.items()]
        parts = parts or ["all requests to the latest version"]
        parts += [f"{alias} is version {number}" for alias, number in self.aliases.items()]
        return ", ".join(parts + ([] if self.shadow is None else [f"the shadow is version {self.shadow}"]))


NO_ROUTING = Routing()


def share_for(
    model: str, key: bytes | None, traffic: Mapping[int, float], able: Collection[int]
) -> int | None:
    """One of the `able` versions that have a share. One key always gets the same.

    The shares lie side by side in the order of their versions, so as a new version's share grows,
    no key goes back to the old one.
    """
    shares = {number: share for number, share in traffic.items() if share and number in able}
    if key is None:
        point = random.random()
    else:
        digest = blake2b(model.encode(errors="replace") + b"/" + key, digest_size=8).digest()
        point = int.from_bytes(digest) / 2**64
    point *= sum(shares.values())
    for number, share in shares.items():
        if (point := point - share) < 0:
            return number
    return max(shares, default=None)
