import sys

from counterfoil.surfaces.cli.main import main

sys.exit(main())
