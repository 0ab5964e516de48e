import os

# Many tests make runs fail, some in other processes. Those of bundles say where theirs go.
os.environ["RINGCHECK_BUNDLES"] = ""
