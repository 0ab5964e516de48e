"""`ringcheck run` of the built-in sample, as a whole process, against importing its dependencies.

The two take turns, after one run of each that fills the bytecode cache. Times are processor time.
Exits with status 1 if the median ratio is above 2.5.
"""

import os
import subprocess
import sys

from measuring import children_seconds, interleave

MAX_RATIO = 2.5
RUN = ("-m", "ringcheck", "run")
IMPORTS = ("-c", "import numpy, unicorn, construct")


def seconds_of(arguments: tuple[str, ...]) -> float:
    # `ringcheck` asks for one BLAS thread itself, which would otherwise flatter it.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = children_seconds()
    command = [sys.executable, *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, env=environment, check=True, timeout=120)
    return children_seconds() - start


def main() -> int:
    seconds_of(RUN), seconds_of(IMPORTS)
    ratios = interleave(lambda: seconds_of(RUN), lambda: seconds_of(IMPORTS))
    print(f"The sample takes {ratios.ours:.2f} s, and the imports {ratios.theirs:.2f} s: {ratios}")
    return int(ratios.median > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
