from dipecs_daemon.cli import main

main(prog_name="dipecs")
