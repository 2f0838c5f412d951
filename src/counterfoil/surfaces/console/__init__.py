"""The web console: pages rendered on the server, which work without JavaScript and load nothing from another host.

A page reaches the project only through `PageRequest.call`, as the signed-in user, so it can do nothing that the API
refuses. Only a POST changes anything, and only with the session's CSRF token. Text from users, models, tools and
documents is escaped by default; `safe_html.py` holds the only functions that turn any of it into markup.
"""
