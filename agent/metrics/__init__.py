"""`--prometheus`: running totals of the board's sensors and of programs' calls, and the port that serves them."""
