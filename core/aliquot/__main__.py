"""`python -m aliquot`."""

from aliquot._cli import main

raise SystemExit(main())
