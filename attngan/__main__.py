from attngan.cli import main

main()
