"""`confined.py FOLDER MODULE ARGUMENT...` runs a module on loopback, and blind to that folder."""

import os
import runpy
import sys


def main():
    _, hidden, module, *arguments = sys.argv

    def confine(event, details):
        if event == "open" and str(details[0]).startswith(hidden + os.sep):
            raise FileNotFoundError(f"{details[0]} is on another machine")
        is_network = event in ("socket.bind", "socket.connect") and isinstance(details[1], tuple)
        if is_network and details[1][0] not in ("127.0.0.1", "::1"):
            raise PermissionError(f"{details[1]} is not loopback")

    sys.addaudithook(confine)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
