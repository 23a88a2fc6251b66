from jdarknet.cli.main import main

raise SystemExit(main())
