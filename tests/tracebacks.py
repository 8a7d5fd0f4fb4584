"""Follows the whole log of every closeknit process that the tests start."""

import logging

_MARK = "Traceback (most recent call last)"


class Tracebacks(logging.Handler):
    """As a log handler, it also hears of failures in an agent that runs within the tests."""

    def __init__(self):
        super().__init__()
        self._logs = {}
        self._logged = []

    def follow(self, path):
        """The file is kept open, so it can be read after its sandbox has removed it."""
        if path not in self._logs:
            self._logs[path] = path.open(errors="replace")

    def emit(self, record):
        if record.exc_info:
            self._logged.append(self.format(record))

    def take(self):
        """Those that have been logged since the last call."""
        found, self._logged = self._logged, []
        for path, log in list(self._logs.items()):
            removed, text = not path.exists(), log.read()
            if _MARK in text:
                start = text.rfind("\n", 0, text.index(_MARK)) + 1
                found.append(f"{path.name}: " + text[start:][:5000].replace("\\n", "\n"))
            if removed:
                self._logs.pop(path).close()
        return found


TRACEBACKS = Tracebacks()
