# Serves the run or export that is mounted at /model. See docs/server.md. It has never been built.
# It listens beyond loopback, so it starts only if NESTED_MIL_TOKEN is set.
FROM python:3.11-slim
COPY . /source
RUN pip install --no-cache-dir '/source[serve]' -c /source/constraints.txt && rm -r /source \
    && useradd --create-home server
USER server
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["nested-mil", "serve", "--host=0.0.0.0"]
CMD ["--run=/model"]
