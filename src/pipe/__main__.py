"""`python -m pipe`."""

from pipe.cli import main

if __name__ == "__main__":
    main()
