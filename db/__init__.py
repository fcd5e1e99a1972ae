"""Tables, migrations and SQL. The caller owns the transaction."""
