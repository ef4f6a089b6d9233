"""Serves a runtime over HTTP and WebSockets. It needs the extra [server].

`app.create_app` gives the ASGI application, and `serving.serve` runs it. This module imports
neither, so that a command can find its token without loading a web framework.
"""
