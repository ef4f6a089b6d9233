"""Serves a runtime over HTTP and WebSockets. It needs the extra [server].

`application.create_app` gives the ASGI application, and `lifecycle.serve` runs it. This module
imports neither, so that a command can find its token without loading a web framework.
"""
