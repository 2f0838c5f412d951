"""The append-only record: chains of entries, the erasable parts that they refer to, and seals.

An entry holds ids, kinds, times and digests, and the hash of the entry before it. It never holds content or a
name, because a signed entry can be neither erased nor migrated. Content lives once, in a part, under a salt that is
destroyed with it. Every commit seals the new head of each chain it extends, and nothing is appended to a head whose
seal does not hold, so an edit made in the database is never signed by accident.

Lock order: a run's chain, then any other row, then the tenant's chain. A user's daily spend may come after that, since
nobody who holds it waits for the tenant's chain.
"""
