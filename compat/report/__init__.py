"""The page, Markdown, CSV and JUnit forms of a table. Nothing here decides a verdict or a prediction."""
