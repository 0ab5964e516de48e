"""What every verdict says of itself: the image that was tested, and what went unchecked."""

from collections.abc import Sequence
from dataclasses import dataclass

from ringcheck.machine.image import Image


@dataclass(frozen=True)
class Tested:
    image: Image
    unchecked: Sequence[str] = ()

    @property
    def image_text(self) -> str:
        return f"{self.image.name} ({self.image.sha256[:12]})"

    @property
    def unchecked_lines(self) -> list[str]:
        return [f"  unchecked {text}" for text in self.unchecked]

    @property
    def lines(self) -> list[str]:
        return [f"  image     {self.image_text}", *self.unchecked_lines]

    @property
    def keys(self) -> dict[str, object]:
        """For JSON."""
        image = self.image
        return {"image": image.name, "image_sha256": image.sha256, "unchecked": self.unchecked}

    @property
    def properties(self) -> list[tuple[str, str]]:
        """For JUnit."""
        image = [("image", self.image.name), ("image_sha256", self.image.sha256)]
        return image + [("unchecked", text) for text in self.unchecked]
