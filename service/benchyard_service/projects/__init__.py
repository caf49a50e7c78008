"""Projects, their settings and their commits."""
