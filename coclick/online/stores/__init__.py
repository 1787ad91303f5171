"""One module for each kind of online store, named for the scheme of its URL."""
