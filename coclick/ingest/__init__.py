"""Reading log files into the lake. run.py is the entry point."""
