"""What a reader must know about the data, and what results say of it."""
