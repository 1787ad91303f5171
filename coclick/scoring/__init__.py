"""Using a live model away from the servers: on a file of requests, or exported for another language."""
