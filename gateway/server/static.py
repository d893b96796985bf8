"""The console and static files, for requests that match no route."""

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from gateway.bundled import STATIC_DIRECTORY
from gateway.errors import NotFoundError
from gateway.server.error_handlers import render_error

_CONSOLE_PATH = "/console"
# The console stores an API key, so it runs only its own scripts. No other page can frame it or keep a
# reference to its window, not even a same-origin one such as /docs, which loads scripts from a CDN.
_CONSOLE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old and new scripts
}


class StaticApp:
    """Serves the console at /console/, and also at / unless `directory` is set. It need not exist."""

    def __init__(self, directory: str | None) -> None:
        self._console_files = StaticFiles(directory=STATIC_DIRECTORY, html=True)
        self._root_files = self._console_files
        if directory is not None:
            self._root_files = StaticFiles(directory=directory, html=True, check_dir=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._find_file(scope)
        if response is None:
            response = render_error(scope, NotFoundError("no such route or file"))
        await response(scope, receive, send)

    async def _find_file(self, scope: Scope) -> Response | None:
        path = scope["path"]
        # Dotfiles such as .env and .git are never served, in case `directory` is not only a web root.
        is_hidden = any(part.startswith(".") and part != ".well-known" for part in path.split("/"))
        if scope["type"] != "http" or is_hidden:
            return None
        if path == _CONSOLE_PATH:
            return RedirectResponse("console/")  # relative, for a proxy that adds a prefix
        files = self._root_files
        if path.startswith(f"{_CONSOLE_PATH}/"):
            files, scope = self._console_files, {**scope, "root_path": _CONSOLE_PATH}
        try:
            response = await files.get_response(files.get_path(scope), scope)
        except HTTPException, ValueError:
            return None
        if files is self._console_files:
            response.headers.update(_CONSOLE_HEADERS)
        return response
