"""Pydantic models of the config file: every setting, with its default and description.

A job's fingerprint covers the values of its settings and the code here that the job can reach.
"""
