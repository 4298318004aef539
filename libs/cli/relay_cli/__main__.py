from relay_cli.main import main

main()
