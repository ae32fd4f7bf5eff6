"""Started by `lab`, as root, with the system's Python (3.10 or newer)."""

import sys

from octavia_lab.cli import main

sys.exit(main())
