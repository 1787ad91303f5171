"""Making a home: for your logs (`init`), from another format (`import`), or from a simulated shop (`demo`)."""
