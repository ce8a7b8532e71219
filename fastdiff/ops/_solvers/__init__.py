"""Ways to solve ADiT-Inverse's system L z = x, with L = (1 + theta) I - C - beta A."""
