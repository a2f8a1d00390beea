"""SQL text to statements, literals and predicates."""
