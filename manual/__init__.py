"""The tools that write the manual's generated pages and build its site."""
