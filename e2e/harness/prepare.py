"""Downloads and builds what a local cluster needs. As a script, it does so ahead of the tests."""

from contextlib import suppress
from pathlib import Path

from closeknit.sandbox import Unavailable
from harness import images
from harness.isolation import check_machine
from harness.local_cluster import ensure_programs, work_folder
from harness.programs import CHECKOUT

RELEASED = "6ed6f3b"


def build_images(*, released: bool, kueue_program: Path | None = None) -> list[images.Image]:
    """The first is the image of this checkout."""
    built = [images.build(CHECKOUT, "current"), images.pause_image()]
    if released:
        with suppress(Unavailable):  # The test that needs it then skips.
            built.append(images.build(images.source_at(RELEASED), RELEASED))
    if kueue_program:
        built.append(images.kueue_image(kueue_program))
    return built


if __name__ == "__main__":
    with suppress(Unavailable):  # The tests give the reason.
        check_machine()
        with work_folder():
            ensure_programs()
            build_images(released=True)
