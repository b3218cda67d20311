"""`--daq`: power from a meter on another machine, on this board's clock."""
