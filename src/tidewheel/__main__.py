from tidewheel.cli import main

main(prog_name="tidewheel")
