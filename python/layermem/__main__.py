from layermem._command import main

main()
