"""What the lifecycle operator consists of."""

import tidewheel as tw
from tidewheel.lifecycle._crds import crds
from tidewheel.lifecycle._settings import Settings


def declare(settings: Settings) -> None:
    for crd in crds(settings):
        tw.declare_crd(crd)
