from dares.cli.main import main

main()
