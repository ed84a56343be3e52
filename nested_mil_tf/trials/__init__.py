"""Training one config on each fold, and comparing the candidates that result."""
