# One image serves as web process, worker and command line. For a GPU runner, BASE is the image in
# which the tests run; it needs Python 3.11 or later with venv, and git or apt-get.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
USER root
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY migrations migrations
COPY workers workers
# NVIDIA's images constrain pip to their own versions, which are not ours.
RUN python3 -m venv /opt/oomedic \
    && PIP_CONSTRAINT= /opt/oomedic/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
USER root
RUN command -v git || { apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/*; }
COPY --from=build /opt/oomedic /opt/oomedic
# Only the command joins PATH, so that `python` in a trial stays the base image's own.
RUN ln -s /opt/oomedic/bin/oomedic /usr/local/bin/oomedic \
    && useradd --uid 10001 --user-group --create-home oomedic \
    && install -d -o oomedic -g oomedic -m 700 /var/lib/oomedic
USER 10001:10001
WORKDIR /home/oomedic
ENV OOMEDIC_HOME=/var/lib/oomedic
VOLUME /var/lib/oomedic
EXPOSE 8000
ENTRYPOINT ["oomedic"]
CMD ["serve", "--host", "0.0.0.0"]
