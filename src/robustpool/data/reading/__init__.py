"""Readers for the user's files: tables, mail, and archives that contain them."""
