"""What a person reads about a model. Each of four folders makes one product.

- evaluate/: metrics.json and report.html, which say how far to trust a model.
- audit/: audit.csv and audit.html, which list likely mistakes in the data.
- compare/: comparison.json, .csv and .html, which say which of two models to use.
- review_page/: the page on which a person decides the flagged cases.

The modules here compute the figures that several products share, and pages/ has the templates,
formats and styles that they share.
"""
