"""The day as a team would script it from stock tools. It imports nothing of Coclick's."""
