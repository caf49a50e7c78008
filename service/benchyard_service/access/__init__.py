"""Who may do what: tokens, roles, browser sessions and the loopback pass."""
