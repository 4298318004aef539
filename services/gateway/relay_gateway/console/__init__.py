"""The console: web pages that the gateway renders under `/ui`, and that keep themselves up to date.

Pages call the features' actions and queries, and never the routes. Start with `page`, which defines
what a page is, and then any module of `pages`. `endpoint` loads `app`, and with it the templates,
on the first visit. Live updates are in `static/live.js`.
"""
