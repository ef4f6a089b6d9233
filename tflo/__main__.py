"""`python -m tflo` is the command `tflo`."""

from tflo.cli import main

if __name__ == "__main__":
    main()
