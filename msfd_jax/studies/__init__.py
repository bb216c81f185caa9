"""Many runs, compared: the design of a study, running it, and its tables and figures."""
