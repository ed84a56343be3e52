# Serves the light export that is mounted at /model. See docs/server.md.
# It listens beyond loopback, so it starts only if NESTED_MIL_TOKEN is set.
FROM python:3.11-slim
COPY . /source
RUN pip install --no-cache-dir --no-deps /source -r /source/requirements-lite.txt \
    && rm -r /source && useradd --create-home server
# Flags in a file stay when `docker run` is given others, and give way to those of the same name.
RUN printf '%s\n' --host=0.0.0.0 --saved_model=/model > /etc/nested-mil.flags
USER server
EXPOSE 8000
HEALTHCHECK --start-period=30s \
    CMD ["python", "-m", "nested_mil_launch.health_check", "/proc/1/cmdline"]
ENTRYPOINT ["nested-mil", "serve", "--flagfile=/etc/nested-mil.flags"]
