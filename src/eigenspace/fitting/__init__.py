"""From a source of rows to a model: a plan, one of the routes, and a common finish."""
