"""The one model behind every answer: errors, known breaks, predictions and the search for fixes."""
