"""OpenDP's feature flags belong to the whole process, so ours is set only while a measurement is built."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BUILDING = threading.Lock()


@contextmanager
def contrib_enabled() -> Iterator[None]:
    from opendp.mod import GLOBAL_FEATURES, disable_features, enable_features

    with _BUILDING:
        added = {"contrib"} - GLOBAL_FEATURES
        enable_features(*added)
        try:
            yield
        finally:
            disable_features(*added)
