"""`python -m nlitune`."""

from nlitune.cli import main

main()
