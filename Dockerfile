# Serves the light export that is mounted at /model. See docs/server.md.
# It listens beyond loopback, so it starts only if NESTED_MIL_TOKEN is set.
FROM python:3.11-slim
COPY . /source
RUN pip install --no-cache-dir --no-deps /source -r /source/requirements-lite.txt \
    && rm -r /source && useradd --create-home server
USER server
EXPOSE 8000
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["nested-mil", "serve", "--host=0.0.0.0"]
CMD ["--saved_model=/model"]
