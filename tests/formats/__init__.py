"""This package has a dump of each stored format, in a folder for each number. All later code must open them."""
