"""Size limits. An error names the limit and the setting that raises it."""

from dataclasses import dataclass

from oarlock.errors import TooLarge

MIB = 1 << 20


def in_mib(size: float) -> str:
    if size >= 1 << 70:  # A made-up shape can be past what a float holds.
        return "more than 1e15 MiB"
    return f"{size / MIB:,.0f} MiB" if size >= 1000 * MIB else f"{size / MIB:.4g} MiB"


@dataclass(frozen=True, slots=True)
class Limit:
    size: int
    flag: str

    @classmethod
    def of_mib(cls, mib: float, flag: str) -> "Limit":
        return cls(int(mib * MIB), flag)

    def check(self, size: int, what: str) -> None:
        if size > self.size:
            limit = f"{in_mib(self.size)} ({self.flag})"
            raise TooLarge(f"{what} would take {in_mib(size)}, past the limit of {limit}.")

    def passed_by(self, what: str) -> TooLarge:
        """For something whose whole size is not known, because reading it stopped at the limit."""
        return TooLarge(f"{what} is past the limit of {in_mib(self.size)} ({self.flag}).")


NO_LIMIT = Limit(1 << 62, "no setting")
