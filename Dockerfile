# Two images: `--target server` for `coclick serve` alone, and by default everything.
ARG BASE=python:3.14-slim
FROM $BASE AS base
# The user is whoever owns the mounted home, and need not be in /etc/passwd. A new volume takes its folder's mode.
RUN mkdir -m 777 /shop /releases
ENV HOME=/tmp USER=coclick PYTHONUNBUFFERED=1

FROM base AS server
ARG EXTRAS=serve,s3
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir -c /source/constraints.txt "/source[$EXTRAS]"
USER 1000:1000
CMD ["coclick", "serve", "--host", "0.0.0.0"]

# PyTorch's Linux wheels bring CUDA with them. LightGBM needs the system's OpenMP.
FROM base AS pipeline
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir -c /source/constraints.txt "/source[all]"
ENV COCLICK_HOME=/shop
USER 1000:1000
WORKDIR /shop
CMD ["coclick", "--help"]
