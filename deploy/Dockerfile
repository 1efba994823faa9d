# From the repository's root: docker build -f deploy/Dockerfile -t narrows .
FROM python:3.12-slim AS build
COPY pyproject.toml README.md requirements/base.txt /source/
COPY src /source/src
RUN python -m venv /opt/narrows \
    && /opt/narrows/bin/pip install --no-cache-dir -c /source/base.txt "/source[postgres]"

# It has no bubblewrap, so it starts no local server: give servers a `url`.
FROM python:3.12-slim
COPY --from=build /opt/narrows /opt/narrows
RUN useradd --uid 10001 narrows && install -d -o narrows -m 700 /state
USER 10001
ENV PATH=/opt/narrows/bin:$PATH NARROWS_HOME=/state/home
WORKDIR /config
ENTRYPOINT ["narrows"]
