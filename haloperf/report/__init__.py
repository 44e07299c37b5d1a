"""All output: text, charts, the HTML page and files for other programs."""
