"""`python -m spcnet` runs the `spcnet` command."""

import sys

from spcnet.cli import main

sys.exit(main())
