"""The item co-occurrence graph outside SQL: the query terms that split sessions, and k-hop subgraphs."""
