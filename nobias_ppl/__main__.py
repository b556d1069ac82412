"""``python -m nobias_ppl`` is the ``nobias`` command."""

import sys

from nobias_ppl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
