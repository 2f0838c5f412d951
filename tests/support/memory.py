"""Shorthand for tests of memory and erasure."""

import base64
import io
import json
import subprocess
import tarfile

from sqlalchemy import inspect, text

from counterfoil.search.analyzer import query_terms


def recalled(client, query, **fields):
    return [hit.text for hit in client.memory.recall(query, **fields).items]


def texts(client, **fields):
    return [memory.text for memory in client.memory.list(limit=1000, **fields).items]


def fact(client, value, predicate="employer", **fields):
    return client.memory.add(subject="me", predicate=predicate, value=value, **fields)


def spellings(word):
    """A word in each form that a store might keep it in, the index's included."""
    raw = word.encode()
    encoded = [word.encode(encoding) for encoding in ("utf-16-le", "utf-16-be", "utf-32-le")]
    shifted = [base64.b64encode(raw[start:])[:-4] for start in range(3)]
    terms = [term.to_bytes(8, "little") for term in query_terms(word)]
    return [raw, raw.upper(), raw.hex().encode(), json.dumps(word)[1:-1].encode(), *encoded, *shifted, *terms]


def holding(world, word):
    """The tables, and the files of the data folder, that have a word in any form."""
    contents = {}
    with world.services.store.read() as tx:
        for table in inspect(tx.connection).get_table_names():
            cells = (cell for row in tx.execute(text(f'SELECT * FROM "{table}"')) for cell in row)
            contents[table] = b"\0".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
    # Another process reads the files, since closing one here would drop this process's locks on it.
    archive = subprocess.run(["tar", "-cf", "-", ".counterfoil"], cwd=world.root, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as folder:
        contents |= {each.name: folder.extractfile(each).read() for each in folder if each.isfile()}
    return sorted(name for name, content in contents.items() if any(form in content for form in spellings(word)))
