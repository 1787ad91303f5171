"""What is published: releases, their generations of features, and the online store that holds them."""
