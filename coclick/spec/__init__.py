"""What the tables and features are: declared once, and read by every stage."""
