from lakehouse_orchestration.cli.main import main

main()
