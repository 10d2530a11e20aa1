"""Who finds the tables, who may read them, and who did what: catalogs, access and the audit table."""
