from ringcheck.cli.main import main

main()
