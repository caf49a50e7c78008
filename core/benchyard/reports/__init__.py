"""A comparison as text: for terminals, pull requests, spreadsheets and CI."""
