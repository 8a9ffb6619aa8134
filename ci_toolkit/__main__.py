from ci_toolkit.cli.main import main

main()
