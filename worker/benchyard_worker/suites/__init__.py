"""What a suite is, where suites are registered, and how their programs are called."""
