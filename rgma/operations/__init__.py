"""What an operator does to a data folder from outside its node: back it up, check it and mend it."""
