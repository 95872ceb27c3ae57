"""What each job needs, whether its result is current, and how it runs. Imports no torch."""
