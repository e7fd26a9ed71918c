from fuaudit.cli.app import main

main()
