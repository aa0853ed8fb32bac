"""Score a checkpoint. The same command as `signn eval`."""

import sys

from signn_sj.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
