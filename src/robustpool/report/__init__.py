"""Report generation: findings, figures, tables and the HTML page."""
