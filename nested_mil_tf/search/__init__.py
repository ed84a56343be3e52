"""The recipe `auto`: an ordered list of steps (plan.py), taken (auto.py) until a deadline."""
