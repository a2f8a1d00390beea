"""The commands `rgma` and `rgma-shell`: arguments and printing. Imports are lazy."""
