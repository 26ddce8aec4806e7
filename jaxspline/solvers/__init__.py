"""Pure solvers. They trace, hold no host callback, and report trouble as a status."""
