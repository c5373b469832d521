"""The processor as the compiler sees it, and what work costs on it."""
