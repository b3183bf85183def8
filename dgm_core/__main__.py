from dgm_core.cli import main

main()
