"""The public pages and feeds, for people, crawlers and calendars.

They are made only from public operations, called with no credential, so they can hold nothing private. They set no
cookie, run no script and record no visit. Imported text is escaped for wherever it goes, and the invented example is
kept out of search engines.
"""
