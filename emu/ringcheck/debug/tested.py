"""What every verdict says of itself: the image that was tested, and what went unchecked."""

from collections.abc import Sequence

from ringcheck.machine.image import Image
from ringcheck.text import labelled
from ringcheck_protocol.frozen import frozen


@frozen
class Tested:
    image: Image
    unchecked: Sequence[str] = ()

    @property
    def image_texts(self) -> list[str]:
        """The image, and then each of its `loads`."""
        loads = (f"{each.load_argument} ({each.sha256[:12]})" for each in self.image.loads)
        return [f"{self.image.name} ({self.image.sha256[:12]})", *loads]

    @property
    def unchecked_lines(self) -> list[str]:
        return [f"  unchecked {text}" for text in self.unchecked]

    @property
    def lines(self) -> list[str]:
        image, *loads = self.image_texts
        return [*labelled("image", [image]), *labelled("loaded", loads), *self.unchecked_lines]

    @property
    def keys(self) -> dict[str, object]:
        """For JSON."""
        return {
            "image": self.image.name,
            "image_sha256": self.image.sha256,
            "loads": [
                {"image": each.name, "image_sha256": each.sha256, "address": each.load_address}
                for each in self.image.loads
            ],
            "unchecked": self.unchecked,
        }

    @property
    def properties(self) -> list[tuple[str, str]]:
        """For JUnit."""
        image = [("image", self.image.name), ("image_sha256", self.image.sha256)]
        image += [("load", f"{each.load_argument} {each.sha256}") for each in self.image.loads]
        return image + [("unchecked", text) for text in self.unchecked]
