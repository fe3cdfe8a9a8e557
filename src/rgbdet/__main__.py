"""`python -m rgbdet`, which is how torchrun starts the command."""

from rgbdet.cli.app import main

if __name__ == "__main__":
    main()
