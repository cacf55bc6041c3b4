"""Errors that the reader can put right. Scripts show them as one line, with no traceback."""


class UserError(ValueError):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        return [str(self)]


class DownloadError(UserError):
    pass


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
