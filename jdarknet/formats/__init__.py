"""Text and bytes to plain records, and back."""
