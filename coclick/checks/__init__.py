"""The two gates, on a day's logs and on its features: SQL makes a profile and Great Expectations validates it."""
