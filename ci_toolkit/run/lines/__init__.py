"""Which of the project's native lines the tests ran, and which of those two threads raced."""
