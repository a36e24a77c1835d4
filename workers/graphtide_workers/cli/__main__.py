from graphtide_workers.cli import main

main()
