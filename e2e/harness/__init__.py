"""The end-to-end suite's harness: it builds the image, and starts or borrows a real cluster."""
