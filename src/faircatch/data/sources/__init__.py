"""Opens files, directories, data frames and database queries as SQL relations."""
