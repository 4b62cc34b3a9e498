"""Infrastructure with no knowledge of competitions: logging, threads, signals, imports and system resources."""
