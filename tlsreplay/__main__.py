from tlsreplay.cli import main

main()
