# One image for Airflow and for the server. PyTorch's Linux wheels bring CUDA with them.
FROM python:3.14-slim

RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir -c /source/constraints.txt "/source[all]"

# The user is whoever owns the mounted home, and need not be in /etc/passwd.
ENV COCLICK_HOME=/shop HOME=/tmp USER=coclick PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /shop
CMD ["coclick", "--help"]
