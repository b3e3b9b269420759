"""Linear, logistic and Poisson regression."""
