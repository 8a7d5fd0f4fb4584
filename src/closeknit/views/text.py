"""Users' text, made safe for a terminal."""


def plain(text: str) -> str:
    """One line, with control characters spelt out so that a name cannot move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c == "\n" else ascii(c)[1:-1] for c in text)
