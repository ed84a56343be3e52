"""A trained model, and the one predictor that answers with it."""
