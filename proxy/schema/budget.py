"""A count of the work left, so that no schema can keep the proxy busy for long."""


class TooComplex(Exception):
    """Whoever catches this goes on with something looser."""


class Budget:
    def __init__(self, steps: int, within: "Budget | None" = None) -> None:
        """A budget `within` another is a share of it: what it spends, both lose."""
        self.left = steps
        self._within = within

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self._within:
            self._within.spend(steps)
        if self.left < 0:
            raise TooComplex
