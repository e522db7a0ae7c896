from diffgal.cli.app import main

main()
