"""One reader for each kind of input to `topology import`."""
