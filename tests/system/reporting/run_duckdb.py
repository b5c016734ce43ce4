"""Runs a JSON list of statements from standard input, and prints the rows of each as JSON."""

import json
import pathlib
import sys

import duckdb
import duckdb_extension_httpfs

# Everything comes from the installed packages; nothing is downloaded.
database = duckdb.connect(config={"autoinstall_known_extensions": False})
package = pathlib.Path(duckdb_extension_httpfs.__file__).parent
database.load_extension(str(next(package.rglob("httpfs.duckdb_extension"))))

results = []
for statement in json.load(sys.stdin):
    cursor = database.execute(statement)
    names = [column[0] for column in cursor.description]
    results.append([dict(zip(names, row)) for row in cursor.fetchall()])
json.dump(results, sys.stdout, default=str)
