"""Command-line options that the benchmarks share."""

from argparse import ArgumentTypeError


def one_of(known):
    def check(name):
        if name not in known:
            raise ArgumentTypeError(f"there is no {name!r}. Choose from {', '.join(known)}.")
        return name

    return check


def add_choice(parser, flag, known):
    """An option that takes some of these names with commas between them, and by default has them all."""

    def some(text):
        return list(map(one_of(known), text.split(",")))

    parser.add_argument(flag, type=some, default=list(known), metavar="A,B", help=f"of {', '.join(known)}")


def positive(kind):
    def above_zero(text):
        if kind(text) <= 0:
            raise ArgumentTypeError("it must be more than 0.")
        return kind(text)

    return above_zero
