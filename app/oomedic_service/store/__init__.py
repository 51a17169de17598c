"""The database: tables, transactions and stored results."""
