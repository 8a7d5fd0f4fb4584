"""Writes the generated pages again. `make docs` runs this."""

from manual import readme, reference

for path, text in (reference.pages() | readme.pages()).items():
    path.write_text(text, encoding="utf-8")
