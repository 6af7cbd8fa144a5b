"""Text that grows piece by piece, in little memory.

A `StringIO` takes four bytes for each character, and so does any string that holds one emoji.
"""


class KeptText:
    def __init__(self) -> None:
        self.size = 0  # in characters
        self._encoded = bytearray()

    def add(self, text: str) -> int:
        """Returns how many characters were added."""
        self._encoded += text.encode(errors="surrogatepass")
        self.size += len(text)
        return len(text)

    def __str__(self) -> str:
        return self._encoded.decode(errors="surrogatepass")
