"""What-if questions: files or a live cluster go through the engine, and a report comes out."""
