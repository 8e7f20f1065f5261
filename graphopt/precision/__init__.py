"""Lower precision. It runs once, after the other passes, and only when the user names it."""
