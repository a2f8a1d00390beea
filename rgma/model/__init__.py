"""What every layer shares: errors, types, table definitions, predicates. Standard library only."""
