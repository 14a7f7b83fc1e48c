from tidewheel.kopf.cli import main

main()
