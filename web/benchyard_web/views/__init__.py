"""What each page shows. A view is also its page's JSON twin."""
