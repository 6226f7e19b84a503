"""The entry point of a Hugging Face Space. It takes the options of `spcnet app`."""

import sys

from spcnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
