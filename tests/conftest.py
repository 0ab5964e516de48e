import gc
import os

# Many tests make runs fail, some in other processes. Those of bundles say where theirs go.
os.environ["RINGCHECK_BUNDLES"] = ""

gc.set_threshold(20_000)


def pytest_collection_finish():
    """The modules and the tests last the whole run, so no collection need look through them."""
    gc.freeze()
