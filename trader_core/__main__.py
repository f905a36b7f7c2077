from trader_core.cli import main

main(prog_name="trader")
