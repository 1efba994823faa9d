from narrows.cli.main import main

raise SystemExit(main())
