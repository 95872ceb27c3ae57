"""Attacks on a trained classifier.

A search attack is a recipe: a function from a `search_runner.AttackContext` to an `Attacker`. The
attacker receives a `query_session.QuerySession` for one text, queries the `victim.Victim` through
it, and returns a list of `text.edits.Edit`. See "An attack" in docs/extending.md.
"""
