from rgma.cli.main import main

raise SystemExit(main())
