"""Arrays only: span search, B-spline recurrences, piecewise polynomials and passes over rows."""
