"""The inbox, in Chromium. It is a package so that Playwright gives the event loop back when these tests end."""
