from limitgate.cli import main

main()
