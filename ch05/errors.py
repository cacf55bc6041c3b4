"""Errors that the reader can put right. Scripts show them as one line, with no traceback."""


class UserError(ValueError):
    pass


class DownloadError(UserError):
    pass


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
