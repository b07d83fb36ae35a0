from eigenspace.cli import main

main()
