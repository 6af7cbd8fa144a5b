"""A count of the work left, so that no schema can keep the proxy busy for long."""


class TooComplex(Exception):
    """Whoever catches this goes on with something looser."""


class Budget:
    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooComplex
