"""Documents, who may read them, and search that checks permission before it ranks.

Revisions and their passages are canonical. They are only ever appended to, and are the only authority on content and
on permission. The rest (`documents`, which points at each published revision, and the search index) is a projection
that `consistency_check` can rebuild. A revision, its postings and the pointer commit together, under the index lock.

A query starts from the rows that the canonical access lists allow, and takes every statistic from those alone. Each hit
is checked against its hashes before it is shown. No result, count or error tells of a document that the caller may not
read. A collection belongs to one user, so that no id can collide with a hidden one.
"""
