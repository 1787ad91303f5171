from coclick.cli import main

main()
