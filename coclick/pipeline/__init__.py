"""The steps of a day, as plain functions of settings. The command line and the DAGs both call them."""
