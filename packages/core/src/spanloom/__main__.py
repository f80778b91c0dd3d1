from spanloom._cli.main import main

main()
