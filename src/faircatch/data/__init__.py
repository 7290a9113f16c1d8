"""From files and frames to the audited rows, and the queries that count them."""
