"""`serve` and `review`, over HTTP. Only `options` can be imported without the extra.

review_app.py is all of `review`. It shares listening.py, access.py and request_body.py.

server.py opens the port and the model, and app.py has the routes. A request to /predict passes:

1. access.py, which checks its host, origin and token.
2. request_body.py, which receives its fields, within the limits of size and time.
3. forms.py, which reads them as a case, and prepares its photos.
4. batcher.py, whose one thread has the model answer, and makes the row as `predict` does.
5. app.py, which counts the row in metrics.py, and replies with it.
"""
