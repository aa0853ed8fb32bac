import sys

from signn_sj.cli import main

sys.exit(main())
