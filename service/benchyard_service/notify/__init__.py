"""Messages to webhooks, Slack and GitHub."""
