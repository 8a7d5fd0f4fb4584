"""Runs the command line, for `python -m closeknit`."""

from closeknit.cli import main

main()
