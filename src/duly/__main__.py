"""`python -m duly` runs the `duly` command."""

from duly.cli import main

main(prog_name="duly")
