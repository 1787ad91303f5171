"""The item graph outside SQL: the query terms that split sessions, k-hop subgraphs, graph vectors and next clicks."""
